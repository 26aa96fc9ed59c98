// Rows are blended first, whole and whatever the count of channels. Then the pixels of that one row are.
#include "cpu/simd/sampling/resize_routines.h"

#include "cpu/simd/stored_vector.h"

namespace hetu::simd::HETU_SIMD_LEVEL {
namespace {

using Term = Resampling::Term;

/// Writes `count` elements of a weighted sum. `Terms` is how many it has, or 0 if only `terms` says.
template <int Terms, class To, class From>
[[gnu::always_inline]] inline void blend(To* to, const From* from, const Term* term, int64_t terms, int64_t count) {
  // Copies, which no store can change.
  Term known[Terms + 1]{};
  for (int i = 0; i < Terms; ++i) known[i] = term[i];
  const Term* list = Terms > 0 ? known : term;
  if (Terms > 0) terms = Terms;
  for_vectors<float>(count, [&](int64_t i, auto lanes) __attribute__((always_inline)) {
    Floats sum = terms > 0 ? list[0].weight * load_floats(from + list[0].offset + i, lanes) : Floats{};
    for (int64_t t = 1; t < terms; ++t) sum += list[t].weight * load_floats(from + list[t].offset + i, lanes);
    store_floats(to + i, sum, lanes);
  });
}

/// Calls `body(terms)` with the constant that `blend` takes.
template <class Body>
[[gnu::always_inline]] inline void with_terms(int64_t terms, const Body& body) {
  if (terms == 1) body.template operator()<1>();
  else if (terms == 2) body.template operator()<2>();
  else if (terms == 4) body.template operator()<4>();
  else body.template operator()<0>();
}

template <class To>
[[gnu::noinline]] void blend_pixels(To* to, const float* row, Resampling::Direction x, int64_t channels) {
  // A whole vector is quicker than a part, and the next pixels write over what is too much.
  const int64_t padded = (channels + kLanes<float> - 1) / kLanes<float> * kLanes<float>;
  const int64_t roomy = x.output - (padded - 1) / channels;
  with_terms(x.terms_each, [&]<int Terms>() __attribute__((always_inline)) {
    for (int64_t pixel = 0; pixel < x.output; ++pixel) {
      const int64_t first = x.first_terms[pixel];
      blend<Terms>(to + pixel * channels, row, x.terms + first, x.first_terms[pixel + 1] - first,
                   pixel < roomy ? padded : channels);
    }
  });
}

template <class From>
[[gnu::noinline]] void blend_rows(float* row, const From* image, const Term* term, int64_t terms, int64_t count) {
  with_terms(terms, [&]<int Terms>() __attribute__((always_inline)) { blend<Terms>(row, image, term, terms, count); });
}

void resample(StoredFloats y, StoredFloats x, const Resampling& r, Span lines, float* scratch) {
  const int64_t row = r.x.input * r.channels;
  store(scratch + row, Floats{});
  for (int64_t line = lines.begin; line < lines.end; ++line) {
    const int64_t* first = r.y.first_terms + line % r.y.output;
    with_elements(x, [&](const auto* from) {
      blend_rows(scratch, from + line / r.y.output * r.y.input * row, r.y.terms + first[0], first[1] - first[0], row);
    });
    with_elements(y, [&](auto* to) { blend_pixels(to + line * r.x.output * r.channels, scratch, r.x, r.channels); });
  }
}

constexpr ResizeRoutines kResizeRoutines{resample};

}  // namespace

const ResizeRoutines& resize_routines() { return kResizeRoutines; }

}  // namespace hetu::simd::HETU_SIMD_LEVEL
