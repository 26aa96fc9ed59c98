// Each handler ends by calling the next with the accumulator as its arguments, which compiles to a jump. Eight vectors
// are as many as the calling conventions pass in registers.

// Interleaves the eight long chains of a function such as exp, which the processor would overlap only in part.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "cpu/simd/program_routines.h"

#include "cpu/simd/elementwise_routines.h"
#include "cpu/simd/half_vector.h"
#include "cpu/simd/streaming.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

constexpr int kBlockVectors = 8;

template <class T, class V = Vector<T>>
using Handler = void (*)(const Code*, const Operand*, int64_t, V, V, V, V, V, V, V, V);

template <class Element>
Element* block_of(const Operand& operand, int64_t i) {
  return reinterpret_cast<Element*>(operand.data) + (i & operand.mask);
}

/// Keeps the compiler from fusing the product with a sum, so that a value has the same bits in every program.
template <class V>
V rounded_product(V a, V b) {
  V product = a * b;
#ifdef __x86_64__
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

// An action gets `each(visit)`, which calls `visit(vector, offset)` for each vector of the accumulator.

struct Keep {
  template <class T, class Each>
  static void run(const Code& /*code*/, const Operand* /*operands*/, int64_t /*i*/, const Each& /*each*/) {}
};

struct Stream {
  template <class T, class Each>
  static void run(const Code& code, const Operand* operands, int64_t i, const Each& each) {
    T* to = block_of<T>(operands[code.others[0]], i);
    if (begins_line(to)) each([to](Vector<T>& v, int64_t at) { stream(to + at, v); });
    else each([to](Vector<T>& v, int64_t at) { store(to + at, v); });
  }
};

/// If `Cheap`, the function is not much more than its loads, so a uniform last operand is read only once.
template <class Formula, Form Kind, bool Cheap>
struct Apply {
  template <class T, class Each>
  static void run(const Code& code, const Operand* operands, int64_t i, const Each& each) {
    using V = Vector<T>;
    if constexpr (Formula::kArity == 1 || Kind == Form::Twice) {
      each([](V& v, int64_t /*at*/) { v = Formula::template apply<T>(v, v, v); });
    } else {
      constexpr bool kProduct = Kind == Form::FirstByProduct || Kind == Form::SecondByProduct;
      constexpr bool kTwoOthers = kProduct || Formula::kArity == 3;
      constexpr bool kSecond = Kind == Form::Second || Kind == Form::SecondByProduct;
      const T* b = block_of<T>(operands[code.others[0]], i);
      const Operand& last = operands[code.others[kTwoOthers ? 1 : 0]];
      const auto apply = [&](V& v, int64_t at, V c) {
        V other = kProduct || kTwoOthers ? load(b + at) : c;
        if constexpr (kProduct) other = rounded_product(other, c);
        v = Formula::template apply<T>(kSecond ? other : v, kSecond ? v : other, c);
      };
      if (Cheap && last.uniform) each([&, c = load(block_of<T>(last, 0))](V& v, int64_t at) { apply(v, at, c); });
      else each([&, c = block_of<T>(last, i)](V& v, int64_t at) { apply(v, at, load(c + at)); });
    }
  }
};

using ByteLanes [[gnu::vector_size(kLanes<float>)]] = uint8_t;

template <class Element>
struct Widen {
  static Floats read(const Element* from) {
    if constexpr (sizeof(Element) == 2) {
      return load_floats(from);
    } else {
      ByteLanes bytes;
      __builtin_memcpy(&bytes, from, sizeof bytes);
#ifdef __AVX512F__
      const auto whole =
          __builtin_bit_cast(Ints, _mm512_maskz_cvtepu8_epi32(0xffff, __builtin_bit_cast(__m128i, bytes)));
#elif defined(__AVX2__)
      const auto whole = __builtin_bit_cast(Ints, _mm256_cvtepu8_epi32(__m128i{__builtin_bit_cast(int64_t, bytes), 0}));
#else
      const Ints whole = __builtin_convertvector(bytes, Ints);
#endif
      if constexpr (__is_same(Element, Bool)) return choose(whole != 0, splat(1.0F), Floats{});
      else return __builtin_convertvector(whole, Floats);
    }
  }

  template <class T, class Each>
  static void run(const Code& code, const Operand* operands, int64_t i, const Each& each) {
    each([from = block_of<Element>(operands[code.others[0]], i)](Floats& v, int64_t at) { v = read(from + at); });
  }
};

template <class Element>
struct Shorten {
  static void write(Element* to, Floats v) {
    if constexpr (sizeof(Element) == 2) {
      store_floats(to, v);
    } else if constexpr (__is_same(Element, uint8_t)) {
      const Floats within = choose(v > 0, choose(v < 255, v, splat(255.0F)), Floats{});
      const ByteLanes bytes = __builtin_convertvector(__builtin_convertvector(within, Ints), ByteLanes);
      __builtin_memcpy(to, &bytes, sizeof bytes);
    } else {
#ifdef __AVX512F__
      const __m128i bytes = _mm_maskz_set1_epi8(_mm512_cmp_ps_mask(v, Floats{}, _CMP_NEQ_UQ), 1);
#elif defined(__AVX2__)
      // Spreads the eight bits of the mask over as many bytes.
      const auto mask = static_cast<uint64_t>(_mm256_movemask_ps(__builtin_bit_cast(__m256, v != 0)));
      const uint64_t bytes = ((mask & 0x7fU) * 0x2040810204081U | mask >> 7 << 56) & 0x101010101010101U;
#else
      const ByteLanes bytes = __builtin_convertvector((v != 0) & 1, ByteLanes);
#endif
      __builtin_memcpy(to, &bytes, sizeof bytes);
    }
  }

  template <class T, class Each>
  static void run(const Code& code, const Operand* operands, int64_t i, const Each& each) {
    each([to = block_of<Element>(operands[code.others[0]], i)](Floats& v, int64_t at) { write(to + at, v); });
  }
};

template <class T>
void prefetch(const Operand& operand, int64_t i) {
  constexpr int kLine = 64;
  constexpr int kBytes = kBlockVectors * kVectorBytes;
  if (operand.ahead == 0) return;
  const char* block = operand.data + i * operand.size + operand.ahead;
  for (int byte = 0; byte < kBytes / 2; byte += kLine) __builtin_prefetch(block + byte);
  if (operand.size != sizeof(T)) return;
  for (int byte = kBytes / 2; byte < kBytes; byte += kLine) __builtin_prefetch(block + byte);
}

template <class T, class Action, class V = Vector<T>>
[[gnu::flatten]] void execute(const Code* code, const Operand* operands, int64_t i, V v0, V v1, V v2, V v3, V v4, V v5,
                              V v6, V v7) {
  const auto each = [&](const auto& visit) {
    int64_t offset = 0;
    const auto all = [&](auto&... vectors) { ((visit(vectors, offset), offset += kLanes<T>), ...); };
    all(v0, v1, v2, v3, v4, v5, v6, v7);
  };
  if (code->prefetch != Code::kNone) prefetch<T>(operands[code->prefetch], i);
  if (code->load != Code::kNone)
    each([from = block_of<T>(operands[code->load], i)](V& v, int64_t at) { v = load(from + at); });
  Action::template run<T>(*code, operands, i, each);
  if (code->store != Code::kNone)
    each([to = block_of<T>(operands[code->store], i)](V& v, int64_t at) { store(to + at, v); });
  reinterpret_cast<Handler<T>>(code[1].handler)(code + 1, operands, i, v0, v1, v2, v3, v4, v5, v6, v7);
}

template <class T, class V = Vector<T>>
void stop(const Code*, const Operand*, int64_t, V, V, V, V, V, V, V, V) {}

template <class T, class Action>
Code::Handler handler_of() {
  return reinterpret_cast<Code::Handler>(Handler<T>{execute<T, Action>});
}

[[maybe_unused]] constexpr bool is_cheap(Elementwise function) {
  using enum Elementwise;
  return function != Pow && function != Fmod && function != Bce && function != BceLogit;
}

template <class T>
Code::Handler handler(Elementwise function, Form form) {
#define HETU_FORM(name, kind)                              \
  if (function == Elementwise::name && form == Form::kind) \
    return handler_of<T, Apply<formulas::name, Form::kind, is_cheap(Elementwise::name)>>();
#define HETU_FIRST(name, ...) HETU_FORM(name, First)
  // clang-format off
  HETU_ELEMENTWISE_TABLE(HETU_FIRST)
  HETU_FORM(Sub, Second) HETU_FORM(Div, Second) HETU_FORM(Gate, Second) HETU_FORM(Mul, Twice)
  HETU_FORM(Add, FirstByProduct) HETU_FORM(Sub, FirstByProduct) HETU_FORM(Mul, FirstByProduct)
  HETU_FORM(Sub, SecondByProduct) HETU_FORM(Div, SecondByProduct)
  return nullptr;
  // clang-format on
#undef HETU_FIRST
#undef HETU_FORM
}

template <template <class> class Action>
Code::Handler conversion(Narrow type) {
  if (type == Narrow::BFloat16) return handler_of<float, Action<BFloat16>>();
  if (type == Narrow::Float16) return handler_of<float, Action<Float16>>();
  return type == Narrow::Bool ? handler_of<float, Action<Bool>>() : handler_of<float, Action<uint8_t>>();
}

Code::Handler no_conversion(Narrow /*type*/) { return nullptr; }

template <class T>
void run(const Code* code, const Operand* operands, int64_t count) {
  const Vector<T> zero{};
  for (int64_t i = 0; i < count; i += kBlockVectors * kLanes<T>)
    reinterpret_cast<Handler<T>>(code->handler)(code, operands, i, zero, zero, zero, zero, zero, zero, zero, zero);
}

template <class T>
const ProgramRoutines& table() {
  constexpr bool kConverts = __is_same(T, float);
  static const ProgramRoutines routines{kBlockVectors * kLanes<T>,
                                        handler<T>,
                                        kConverts ? &conversion<Widen> : &no_conversion,
                                        kConverts ? &conversion<Shorten> : &no_conversion,
                                        handler_of<T, Keep>(),
                                        handler_of<T, Stream>(),
                                        reinterpret_cast<Code::Handler>(Handler<T>{stop<T>}),
                                        run<T>};
  return routines;
}

}  // namespace

const ProgramRoutines& float_program_routines() { return table<float>(); }
const ProgramRoutines& double_program_routines() { return table<double>(); }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
