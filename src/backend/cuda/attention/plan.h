#pragma once

#include "backend/cuda/attention/attend.h"

// How the kernels on tensor cores share out a step. A tile is some consecutive query vectors of one run that
// read the same head of the cache: a row's whole group, and then the next row's. Blocks get about equal work,
// for which the context of a few tiles is cut into pieces. The grid depends on no position.
namespace krait::cuda {

// What a kernel takes at once.
struct TileShape {
  int vectors = 0;
  int positions = 0;  // whole pages
  int blocks = 0;     // that the GPU runs together
};

struct TilePiece {
  int first_vector = 0;  // row * group + head in the group
  int vectors = 0;       // 0 for a block without work
  int kv_head = 0;
  int position_of_row_0 = 0;
  int first_page = 0;  // the run's
  int first_new = 0;   // the launch before may still write the positions from here on
  int begin = 0;       // positions
  int end = 0;
  int partial = -1;  // where its result waits to be merged, unless it is its tile's only piece
  int next = 0;      // the block's next piece, or 0
};

// What a piece has of a query's softmax.
struct alignas(8) PartialWeight {
  float peak;   // an exponent of 2
  float total;  // over 2^peak
};

struct Plan {
  const TilePiece* pieces = nullptr;  // block b starts with piece b
  // For each tile that was cut: its partial results are those from `begin` to `end`.
  const TilePiece* cut_tiles = nullptr;
  int most_cut_tiles = 0;
  int tile_count = 0;
  int most_vectors = 0;                      // in a tile
  float* partial_sums = nullptr;             // [partial][most_vectors][value dim]
  PartialWeight* partial_weights = nullptr;  // [partial][most_vectors]
};

// The most query vectors that one run has for a head of the cache.
int most_vectors_of_a_run(const Context& context, const Attend& op);

Plan make_plan(Context& context, const Attend& op, TileShape shape);

// Finishes the tiles that were cut.
void merge_pieces(Context& context, const Attend& op, const Plan& plan);

}  // namespace krait::cuda
