// Each handler ends by calling the next with the accumulator as its arguments, which compiles to a jump. Eight vectors
// are as many as the calling conventions pass in registers.

// Interleaves the eight long chains of a function such as exp, which the processor would overlap only in part.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/simd/program_routines.h"

#include "cpu/simd/elementwise_routines.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kBlockVectors = 8;

template <class T, class V = Vector<T>>
using Handler = void (*)(const Code*, const Operand<T>*, int64_t, V, V, V, V, V, V, V, V);

struct Copy {
  static constexpr int kArity = 1;

  template <class T, class V>
  static V apply(V a, V /*b*/, V /*c*/) {
    return a;
  }
};

template <class T, class Formula, bool Second = false, class V = Vector<T>>
void execute(const Code* code, const Operand<T>* operands, int64_t i, V v0, V v1, V v2, V v3, V v4, V v5, V v6, V v7) {
  const auto block = [&](int32_t operand) { return operands[operand].data + (i & operands[operand].mask); };
  const auto each = [&](const auto& visit) __attribute__((always_inline)) {
    int64_t offset = 0;
    const auto all = [&](auto&... vectors)
                         __attribute__((always_inline)) { ((visit(vectors, offset), offset += kLanes<T>), ...); };
    all(v0, v1, v2, v3, v4, v5, v6, v7);
  };
  if (code->load != Code::kNone) each([from = block(code->load)](V& v, int64_t at) { v = load(from + at); });
  const T* b = Formula::kArity > 1 ? block(code->others[0]) : nullptr;
  const T* c = Formula::kArity > 2 ? block(code->others[1]) : nullptr;
  each([&](V& v, int64_t at) __attribute__((always_inline)) {
    const V other = Formula::kArity > 1 ? load(b + at) : v;
    v = Formula::template apply<T>(Second ? other : v, Second ? v : other, Formula::kArity > 2 ? load(c + at) : v);
  });
  if (code->store != Code::kNone) each([to = block(code->store)](V& v, int64_t at) { store(to + at, v); });
  reinterpret_cast<Handler<T>>(code[1].handler)(code + 1, operands, i, v0, v1, v2, v3, v4, v5, v6, v7);
}

template <class T, class V = Vector<T>>
void stop(const Code*, const Operand<T>*, int64_t, V, V, V, V, V, V, V, V) {}

template <class T>
Code::Handler erased(Handler<T> handler) {
  return reinterpret_cast<Code::Handler>(handler);
}

template <class T>
Code::Handler handler(Elementwise function, bool second) {
#define HETU_CASE(name, ...) \
  case Elementwise::name: return erased<T>(execute<T, formulas::name, kSecond>);
  if (second) {
    constexpr bool kSecond = true;
    switch (function) {
      HETU_CASE(Add) HETU_CASE(Sub) HETU_CASE(Mul) HETU_CASE(Div) HETU_CASE(Gate) default : return nullptr;
    }
  }
  constexpr bool kSecond = false;
  switch (function) {
    HETU_ELEMENTWISE_TABLE(HETU_CASE)
    default: return nullptr;
  }
#undef HETU_CASE
}

template <class T>
void run(const Code* code, const Operand<T>* operands, int64_t count, const Prefetch* streams, int64_t stream_count) {
  const Vector<T> zero{};
  for (int64_t i = 0; i < count; i += kBlockVectors * kLanes<T>) {
    for (const Prefetch* stream = streams; stream < streams + stream_count; ++stream) {
      const auto* block = reinterpret_cast<const char*>(operands[stream->operand].data + stream->ahead + i);
      for (int byte = 0; byte < kBlockVectors * kVectorBytes; byte += 64) __builtin_prefetch(block + byte);
    }
    reinterpret_cast<Handler<T>>(code->handler)(code, operands, i, zero, zero, zero, zero, zero, zero, zero, zero);
  }
}

template <class T>
const ProgramRoutines<T>& table() {
  static const ProgramRoutines<T> routines{kBlockVectors * kLanes<T>, handler<T>, erased<T>(execute<T, Copy>),
                                           erased<T>(stop<T>), run<T>};
  return routines;
}

}  // namespace

const ProgramRoutines<float>& float_program_routines() { return table<float>(); }

#ifdef HETU_SIMD_DOUBLES
const ProgramRoutines<double>& double_program_routines() { return table<double>(); }
#endif

}  // namespace hetu::simd::HETU_SIMD_LEVEL
