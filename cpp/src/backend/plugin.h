// The CUDA back end is a plugin beside libhetu, loaded when a GPU is first asked for.
#pragma once

/// The one function that a plugin exports. It registers its GPUs with `register_gpu` and returns null, or returns why
/// it cannot. It must refuse a `build` that is not its own HETU_BUILD_ID before it calls anything else.
extern "C" [[gnu::visibility("default")]] const char* hetu_plugin_start(const char* build);
