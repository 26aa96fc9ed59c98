# A project of its own, which uses an installed Hetu. `python -m hetu info` prints the prefix of a wheel.
#
#   cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=<prefix>
#   cmake --build build/example
#   build/example/spirals spirals.safetensors
cmake_minimum_required(VERSION 3.24)
project(hetu_example LANGUAGES CXX)

find_package(hetu REQUIRED)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE hetu::hetu)

add_executable(sharded sharded.cpp)
target_link_libraries(sharded PRIVATE hetu::hetu)

find_package(Threads REQUIRED)
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE hetu::hetu Threads::Threads)

add_executable(recommend recommend.cpp)
target_link_libraries(recommend PRIVATE hetu::hetu Threads::Threads)

add_executable(spirals spirals.cpp)
target_link_libraries(spirals PRIVATE hetu::hetu)
