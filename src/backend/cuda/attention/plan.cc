#include "backend/cuda/attention/plan.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <string_view>
#include <utility>

namespace krait::cuda {
namespace {

// Calls visit(run, first row, end row) for the runs that have rows in the range, which are counted from its
// start.
void for_runs_in(const Context& context, RowRange rows, const auto& visit) {
  for (const Run& run : context.runs) {
    const int first = std::max(run.first_row - rows.first, 0);
    const int end = std::min(run.first_row + run.count - rows.first, rows.count);
    if (first < end) visit(run, first, end);
  }
}

// The longest come first. Those that run together then go through a context together, and share it in the
// cache.
std::vector<TilePiece> whole_tiles(const Context& context, const Attend& op, TileShape shape) {
  std::vector<TilePiece> tiles;
  for_runs_in(context, op.rows, [&](const Run& run, int first_row, int end_row) {
    const int position_of_row_0 = run.first_position - run.first_row + op.rows.first;
    for (int head = 0; head < op.kv.heads; ++head) {
      for (int first = first_row * op.group; first < end_row * op.group; first += shape.vectors) {
        const int vectors = std::min(shape.vectors, end_row * op.group - first);
        tiles.push_back({.first_vector = first,
                         .vectors = vectors,
                         .kv_head = head,
                         .position_of_row_0 = position_of_row_0,
                         .first_page = run.first_page,
                         .first_new = op.kv.table != nullptr ? run.first_position : 0,
                         .end = position_of_row_0 + ceil_div(first + vectors, op.group)});
      }
    }
  });
  std::ranges::stable_sort(tiles, std::greater(),
                           [&](const TilePiece& tile) { return ceil_div(tile.end, shape.positions); });
  return tiles;
}

// Work is counted in strides of shape.positions. The block with the least takes the next tile, or as much of
// it as fills its share. So there are no more cuts than blocks. The table's size depends only on whether
// there is any.
std::vector<TilePiece> share_out(const std::vector<TilePiece>& tiles, TileShape shape, int most_vectors) {
  const int start_cost =
      1 + most_vectors / shape.positions;  // to read a piece's queries and write its results
  const auto strides_from = [&](int begin, const TilePiece& tile) {
    return ceil_div(tile.end - begin, shape.positions);
  };
  int64_t total = int64_t{start_cost} * shape.blocks;
  for (const TilePiece& tile : tiles) total += start_cost + strides_from(0, tile);
  const int64_t share = ceil_div<int64_t>(total, shape.blocks);
  // Merging takes a launch, so a little more than a share is better left whole.
  const int64_t slack = share / 32 + start_cost;

  using Load = std::pair<int64_t, int>;  // work, block
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int block = 0; block < shape.blocks; ++block) loads.emplace(0, block);
  std::vector<int> last_pieces(shape.blocks);
  std::vector<TilePiece> table;
  std::vector<TilePiece> cut_tiles;
  int partials = 0;
  for (const TilePiece& tile : tiles) {
    TilePiece cut = tile;
    cut.begin = partials;
    for (int begin = 0; begin < tile.end; begin = table.back().end) {
      const auto [load, block] = loads.top();
      const int64_t room = share - load - start_cost;
      const int left = strides_from(begin, tile);
      const int taken = room <= 0 || left <= room + (begin == 0 ? slack : 0) ? left : static_cast<int>(room);
      loads.pop();
      loads.emplace(load + start_cost + taken, block);
      const auto index = static_cast<int>(table.size());
      if (load > 0) table[last_pieces[block]].next = index;
      last_pieces[block] = index;
      TilePiece& piece = table.emplace_back(tile);
      piece.begin = begin;
      piece.end = std::min(tile.end, begin + taken * shape.positions);
      if (begin > 0 || taken < left) piece.partial = partials++;
    }
    cut.end = partials;
    if (cut.end > cut.begin) cut_tiles.push_back(cut);
  }
  table.resize(tiles.size() + shape.blocks);
  if (!cut_tiles.empty()) cut_tiles.resize(std::min<size_t>(tiles.size(), shape.blocks));
  table.append_range(cut_tiles);
  return table;
}

}  // namespace

int most_vectors_of_a_run(const Context& context, const Attend& op) {
  int rows = 0;
  for_runs_in(context, op.rows,
              [&](const Run& /*run*/, int first, int end) { rows = std::max(rows, end - first); });
  return rows * op.group;
}

Plan make_plan(Context& context, const Attend& op, TileShape shape) {
  Plan plan{.most_vectors = std::min(most_vectors_of_a_run(context, op), shape.vectors)};
  for_runs_in(context, op.rows, [&](const Run& /*run*/, int first_row, int end_row) {
    plan.tile_count += op.kv.heads * ceil_div((end_row - first_row) * op.group, shape.vectors);
  });
  const int inputs[] = {op.rows.first, op.rows.count,   op.group,     op.kv.heads,
                        shape.vectors, shape.positions, shape.blocks, op.kv.table != nullptr};
  const size_t key = std::hash<std::string_view>()({reinterpret_cast<const char*>(inputs), sizeof inputs});
  const auto table = context.step_table<TilePiece>("attention plan", static_cast<int64_t>(key), [&] {
    return share_out(whole_tiles(context, op, shape), shape, plan.most_vectors);
  });
  const int most_pieces = plan.tile_count + shape.blocks;
  plan.pieces = table.data;
  plan.cut_tiles = table.data + most_pieces;
  plan.most_cut_tiles = table.count - most_pieces;
  const size_t partial_vectors = static_cast<size_t>(plan.most_cut_tiles + shape.blocks) * plan.most_vectors;
  if (plan.most_cut_tiles > 0) {
    plan.partial_sums = context.scratch<float>("attention sums", partial_vectors * op.kv.values.dim);
    plan.partial_weights = context.scratch<PartialWeight>("attention weights", partial_vectors);
  }
  return plan;
}

}  // namespace krait::cuda
