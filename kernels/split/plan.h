// Offloading: cuts a program in two. Each device gets a program of its own, and a batch runs a
// segment at a time on each:
//
//   op        0  1  2 | 3 | 4  5 | 6
//   GPU       stage 0 |   | stage 1
//   host              | 0 |      | 1
//                     ^ first, what a segment reads of the other side's results is copied
//
// Both devices have the streamed ops. The GPU runs them for a large batch, and otherwise the host.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops.h"

namespace carat::kernels::split {

/// The buffers and matrices that an op touches, as pointers into the op.
struct Operands {
  explicit Operands(Op& op);

  std::vector<Buffer*> read;
  std::vector<Buffer*> written;
  std::vector<Matrix> multiplied;  ///< of experts, the first one's
};

enum Side : std::uint8_t { host, gpu };
inline constexpr std::array sides = {host, gpu};

constexpr Side other(Side side) { return side == host ? gpu : host; }

/// One device's share. It has only the slots, caches and pools that its ops use.
struct Part {
  Program program;
  // For each of its slots, pools and caches, the index in the whole program.
  std::vector<int> slots;
  std::vector<int> pools;
  std::vector<int> caches;
  /// Of a MoE op this has the first expert's matrices. The GPU's part leaves out streamed ones.
  std::vector<Matrix> multiplied;

  bool empty() const { return program.ops.empty(); }

  bool uses(Buffer whole) const;

  /// Its name for a buffer of the whole program that it uses.
  Buffer own(Buffer whole) const;

  /// Its share of a page in one of the whole program's pools. Page ids are the same on both sides.
  std::size_t page_bytes(int whole_pool) const;
};

struct Segment {
  int pass = 0;  ///< the stage of the whole program that it belongs to
  Side side = host;
  int stage = 0;
  std::vector<Buffer> crossing;  ///< of the whole program
};

struct Plan {
  std::array<Part, sides.size()> parts;
  std::vector<Segment> segments;
  std::vector<Segment> streaming_segments;  ///< the same, with the streamed ops on the GPU
  std::size_t crossing_floats = 0;          ///< in the buffer through which copies pass
};

/// `whole` has one stage in each pass, and `op_sides` has a side for each op, which is the host for
/// a streamed one. A KV cache is kept on every side that attends to it. Throws Error if one of
/// those sides never stores to it.
Plan divide(const Program& whole, std::span<const Side> op_sides);

}  // namespace carat::kernels::split
