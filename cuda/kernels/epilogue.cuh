// A matmul's epilogue: GeGLU or the soft cap, and quantisation for the next matmul. A warp calls
// these functions as a whole, each eight lanes with one block of 32 columns. Lanes with nothing to
// store give a column past the width, since a shuffle among part of a warp is far slower.
#pragma once

#include "cuda/kernels/primitives.cuh"

namespace carat::cuda {

/// Four neighbouring results in each of `count` consecutive chunks of a row.
template <int count>
struct Fours {
  float4 part[count];
};

struct RoundedWord {
  std::uint32_t word;
  float scale;
};

__device__ inline RoundedWord quantise(float4 v) {
  // As integers, magnitudes keep their order and a NaN is the largest, so it reaches the scale.
  const auto magnitude = [](float x) { return __float_as_int(x) & 0x7FFFFFFF; };
  const float largest = __int_as_float(
      lane_max<8>(max(max(magnitude(v.x), magnitude(v.y)), max(magnitude(v.z), magnitude(v.w)))));
  const float inverse = __fdividef(127, fmaxf(largest, 1e-30F));
  // Adding 1.5 * 2^23 leaves the rounded integer in the low byte.
  const auto rounded = [&](float x) { return __float_as_uint(fmaf(x, inverse, 12582912.0F)); };
  const std::uint32_t word = __byte_perm(__byte_perm(rounded(v.x), rounded(v.y), 0x40),
                                         __byte_perm(rounded(v.z), rounded(v.w), 0x40), 0x5410);
  // With its last two bits clear, a scale times 1.5 * 2^23 is exact; see scale_biased.
  return {word, __uint_as_float(__float_as_uint(largest * (1.0F / 127)) & ~3U)};
}

template <int count>
__device__ void store_q8(std::byte* row, Form form, int width, int column,
                         const Fours<count>& values) {
  RoundedWord parts[count];
#pragma unroll
  for (int i = 0; i < count; ++i) parts[i] = quantise(values.part[i]);

  Q8Chunk* const chunks =
      reinterpret_cast<Q8Chunk*>(row) + static_cast<unsigned>(column) / tile_columns;
  const unsigned index = static_cast<unsigned>(column) / 4 % 32;
  const unsigned word = form == Form::q8_mma ? index % 4 * 8 + index / 4 : index;
  // The first lane of a block stores its scale. Those after it clear the scales of any padding.
  const unsigned block = index / 8 + index % 8;
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const int left = width - (column + i * tile_columns);
    if (left > 0) chunks[i].words[word] = parts[i].word;
    if (left > 0 && block < 4 && (index % 8 == 0 || left < 32))
      chunks[i].scales[block] = index % 8 == 0 ? parts[i].scale : 0;
  }
}

template <int count>
__device__ void emit(const Destination& to, int row, int column, const Fours<count>& values) {
  const Form form = to.operand.form;
  std::byte* const operand = to.operand.data + row * to.operand.row_bytes;
  if (form == Form::q8_mma || form == Form::q8_dp4a)
    store_q8(operand, form, to.width, column, values);
#pragma unroll
  for (int i = 0; i < count; ++i, column += tile_columns) {
    if (column >= to.width) break;
    if (to.floats.data != nullptr) store4(at(to.floats, row, column), values.part[i]);
    if (form == Form::bf16) store_bf16(operand, column, values.part[i]);
  }
}

__device__ inline void emit(const Destination& to, int row, int column, float4 values) {
  emit(to, row, column, Fours<1>{{values}});
}

/// 0.5 x (1 + tanh(u)) is x / (1 + exp(-2u)), which tends to 0 as the exponential overflows.
__device__ inline float gelu(float x) {
  return __fdividef(x, 1 + __expf(-1.5957691216F * x * fmaf(0.044715F * x, x, 1)));
}

/// Infinities become NaN: capped, an overflow would pass for a confident logit.
__device__ inline float soft_cap(float x, float cap) {
  return cap == 0 ? x : fmaf(x, 0, cap * tanhf(__fdividef(x, cap)));
}

/// Applies the epilogue to four outputs of a row. `sums(i)` gives the sums of matrix rows i to i +
/// 3, counted like `column` from the output `first_column`.
template <class Sums>
__device__ void apply_epilogue(const Epilogue& epilogue, int row, int first_column, int column,
                               bool present, Sums sums) {
  const bool paired = epilogue.kind == EpilogueKind::gate_pair;
  const int index = paired ? column + (column & -gate_run) : column;
  float4 factor{};
  if (epilogue.kind == EpilogueKind::gate_factor) {
    factor = load4(at(epilogue.factor, row, first_column + column));
  } else if (paired) {
    factor = sums(index + gate_run);
  }
  float4 values = sums(index);
  if (epilogue.kind == EpilogueKind::soft_cap) {
    values = each(values, [&](float x) { return soft_cap(x, epilogue.soft_cap); });
    if (!isfinite(values.x + values.y + values.z + values.w)) *epilogue.not_finite = 1;
  } else if (epilogue.kind != EpilogueKind::none) {
    values = each(values, [](float x) { return gelu(x); }) * factor;
  }
  emit(epilogue.output, row, present ? first_column + column : epilogue.output.width, values);
}

}  // namespace carat::cuda
