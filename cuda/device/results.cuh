// The last things that happen to a result: the epilogue, and rounding for the next product.
#pragma once

#include "cuda/device/primitives.cuh"

namespace carat::cuda {

/// Eight neighbouring lanes, holding one block of 32 columns, must call this together.
__device__ inline void quantise(const Operand& operand, int width, int row, int column, float4 v) {
  const float largest = lane_max<8>(fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))),
                                    0xFFU << (lane() & 24));
  const float inverse = largest > 0 ? __fdividef(127, largest) : 0;
  // Adding 1.5 * 2^23 leaves the rounded integer in the low byte.
  const auto rounded = [&](float x) { return __float_as_uint(fmaf(x, inverse, 12582912.0F)); };
  const std::uint32_t word = __byte_perm(__byte_perm(rounded(v.x), rounded(v.y), 0x40),
                                         __byte_perm(rounded(v.z), rounded(v.w), 0x40), 0x5410);
  const bool has_nan = __any_sync(0xFFU << (lane() & 24), isnan(v.x + v.y + v.z + v.w));

  Q8Chunk& chunk = reinterpret_cast<Q8Chunk*>(operand.data + row * operand.row_bytes)[column / 128];
  const int index = column % 128 / 4;
  chunk.words[operand.form == Form::q8_mma ? index % 4 * 8 + index / 4 : index] = word;
  // With its last two bits clear, a scale times 1.5 * 2^23 is exact; see MmaSums.
  const float scale = __uint_as_float((__float_as_uint(largest * (1.0F / 127)) + 2) & ~3U);
  const int block = index / 8 + index % 8;
  if (index % 8 == 0) {
    chunk.scales[block] = has_nan ? NAN : scale;
  } else if (block < 4 && (column | 31) + 1 == width) {
    chunk.scales[block] = 0;  // padding
  }
}

/// Stores four neighbouring results; see `quantise` for the lanes that must come along.
__device__ inline void emit(const Destination& to, int row, int column, float4 values) {
  if (to.floats.data != nullptr) store4(at(to.floats, row, column), values);
  const Operand& operand = to.operand;
  std::byte* const start = operand.data + row * operand.row_bytes;
  if (operand.form == Form::q8_mma || operand.form == Form::q8_dp4a) {
    quantise(operand, to.width, row, column, values);
  } else if (operand.form == Form::bf16) {
    store4(reinterpret_cast<__nv_bfloat16*>(start) + column, values);
  } else if (operand.form == Form::f32) {
    store4(reinterpret_cast<float*>(start) + column, values);
  }
}

/// 0.5 x (1 + tanh(u)) is x / (1 + exp(-2u)), which tends to 0 as the exponential overflows.
__device__ inline float gelu(float x) {
  return __fdividef(x, 1 + __expf(-1.5957691216F * x * fmaf(0.044715F * x, x, 1)));
}

/// Infinities become NaN: capped, an overflow would pass for a confident logit.
__device__ inline float soft_cap(float x, float cap) {
  return cap == 0 ? x : fmaf(x, 0, cap * tanhf(__fdividef(x, cap)));
}

/// Finishes four outputs of a row. `sums(i)` gives the products of matrix rows i to i + 3, counted
/// like `column` from the output `first_column`.
template <class Sums>
__device__ void finish_outputs(const Finish& finish, int row, int first_column, int column, Sums sums) {
  const bool paired = finish.epilogue == Epilogue::gate_pair;
  const int index = paired ? column + column / gate_run * gate_run : column;
  float4 factor{};
  if (finish.epilogue == Epilogue::gate_factor) {
    factor = load4(at(finish.factor, row, first_column + column));
  } else if (paired) {
    factor = sums(index + gate_run);
  }
  float4 values = sums(index);
  if (finish.epilogue == Epilogue::soft_cap) {
    values = each(values, [&](float x) { return soft_cap(x, finish.soft_cap); });
  } else if (finish.epilogue != Epilogue::none) {
    values = each(values, [](float x) { return gelu(x); }) * factor;
  }
  emit(finish.output, row, first_column + column, values);
}

}  // namespace carat::cuda
