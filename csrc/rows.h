// From (step, sequence) to one row per token. A warp runs these on a GPU, and a plain loop on the host.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// A padded batch, and the table that receives its tokens. A slot is one step of one sequence.
struct Layout {
  int64_t steps, batch, step_stride, sequence_stride;  // of the source, in elements
  const int64_t* starts;                               // (batch,): the row of each sequence's first step
  const int64_t* lengths;                              // (batch,): its steps that are not padding
  int64_t rows, width;                                 // of the table, which is contiguous

  __host__ __device__ int64_t slots() const { return steps * batch; }
};

struct Place {
  int64_t source, table;  // offsets, in elements
  bool kept;              // false for padding, and for a row outside the table
};

__host__ __device__ inline Place locate(const Layout& layout, int64_t slot) {
  const int64_t step = slot / layout.batch, sequence = slot % layout.batch;
  const int64_t length = layout.lengths[sequence] < layout.steps ? layout.lengths[sequence] : layout.steps;
  const int64_t row = layout.starts[sequence] + step;
  return {step * layout.step_stride + sequence * layout.sequence_stride, row * layout.width,
          step < length && 0 <= row && row < layout.rows};
}

// Handles one slot's columns `lane`, `lane + lanes`, and so on.
template <class From, class To>
struct GatherRows {
  Layout layout;
  const From* states;
  To* table;

  __host__ __device__ void operator()(int64_t slot, int lane, int lanes) const {
    const Place place = locate(layout, slot);
    if (!place.kept) return;
    const From* __restrict__ from = states + place.source;
    To* __restrict__ to = table + place.table;
    for (int64_t column = lane; column < layout.width; column += lanes) to[column] = cast(from[column]);
  }

  __host__ __device__ static To cast(From value) {
    if constexpr (sizeof(From) == 2 || sizeof(To) == 2) return To(float(value));  // as torch rounds
    else return To(value);
  }
};
