#include "kernels/cpu/attention.h"

#include <algorithm>

#include "base/error.h"

namespace sluice::kernels::cpu {
namespace {

// With fewer tiles than this per thread, as when one long sequence decodes, threads share a tile.
constexpr int kTilesPerThread = 4;
constexpr int kPartials = 4096;

struct SegmentRange {
  int begin;
  int end;
};

SegmentRange segments_of(const Attention& op, const QueryTile& tile) {
  const auto [begin, end] = visible(op, *tile.sequence, tile.first, tile.first + tile.count - 1);
  return {begin / kPositionSegment, ceil_div(end, kPositionSegment)};
}

// Merges a tile's segments in order, whoever computed them, and writes its output.
template <class SegmentResults>
void finish(const Attention& op, const Routines& routines, const QueryTile& tile,
            const SegmentResults& results_of) {
  Softmax totals[kMaxTileRows];
  const int group = op.heads.group();
  const auto head_of = [&](int r) { return tile.kv_head * group + (tile.first + r) % group; };
  for (int r = 0; r < tile.count; ++r) {
    totals[r].sum = 0;
    if (op.sinks != nullptr) totals[r] = {.max = op.sinks[head_of(r)], .sum = 1};
  }
  const auto [begin, end] = segments_of(op, tile);
  for (int segment = begin; segment < end; ++segment) {
    const Softmax* results = results_of(segment);
    for (int r = 0; r < tile.count; ++r) routines.merge(totals[r], results[r], op.heads.size);
  }
  for (int r = 0; r < tile.count; ++r) {
    float* out = op.out.row(tile.sequence->first_row + (tile.first + r) / group) +
                 head_of(r) * op.heads.size;
    const float share = 1 / totals[r].sum;
    for (int i = 0; i < op.heads.size; ++i) out[i] = totals[r].weighted[i] * share;
  }
}

}  // namespace

void AttentionRunner::reserve(int rows) {
  runs_.reserve(rows);
  tile_ends_.reserve(rows);
  partials_.resize(pool_.size() > 1 ? kPartials : 0);
}

void AttentionRunner::run(const Attention& op) {
  SLUICE_CHECK(op.heads.size <= kMaxHeadSize && op.qkv.cols == op.heads.qkv_width());
  if (op.norms_span_heads) normalize_rows(op);
  append(op);

  int tiles = 0;
  int segments = 0;
  tile_ends_.clear();
  for (const SequenceRows& sequence : op.sequences) {
    tiles += op.heads.kv * ceil_div(sequence.rows * op.heads.group(), routines_.tile_rows);
    tile_ends_.push_back(tiles);
    const SegmentRange range = segments_of(op, {&sequence, 0, 0, sequence.rows * op.heads.group()});
    segments = std::max(segments, range.end - range.begin);
  }
  const bool too_few_tiles = tiles < kTilesPerThread * pool_.size() && segments > 1;
  if (too_few_tiles && tiles * segments * tile_height(op) <= std::ssize(partials_)) {
    attend_by_segment(op, tiles, segments);
  } else {
    attend_by_tile(op, tiles);
  }
}

void AttentionRunner::normalize_rows(const Attention& op) {
  const int queries = op.heads.query_width();
  pool_.run(op.qkv.rows, [&](int row, int) {
    if (op.query_norm) routines_.normalize(*op.query_norm, op.qkv.row(row), queries);
    if (op.key_norm) {
      routines_.normalize(*op.key_norm, op.qkv.row(row) + queries, op.heads.kv * op.heads.size);
    }
  });
}

void AttentionRunner::append(const Attention& op) {
  runs_.clear();
  for (const SequenceRows& sequence : op.sequences) {
    for (int token = 0; token < sequence.rows; token = runs_.back().end_token) {
      const int room = kBlockTokens - (sequence.position + token) % kBlockTokens;
      runs_.push_back({&sequence, token, std::min(token + room, sequence.rows)});
    }
  }
  pool_.run(static_cast<int>(runs_.size()) * op.heads.kv, [&](int task, int) {
    const Run& run = runs_[task / op.heads.kv];
    for (int token = run.first_token; token < run.end_token; ++token) {
      routines_.append(op, *run.sequence, token, task % op.heads.kv);
    }
  });
}

void AttentionRunner::attend_by_tile(const Attention& op, int tiles) {
  pool_.run(tiles, [&](int index, int) {
    const QueryTile tile = tile_at(op, index);
    Softmax results[kMaxTileRows];
    finish(op, routines_, tile, [&](int segment) {
      routines_.attend(op, tile, segment, results);
      return results;
    });
  });
}

void AttentionRunner::attend_by_segment(const Attention& op, int tiles, int segments) {
  const int height = tile_height(op);
  pool_.run(tiles * segments, [&](int task, int) {
    const QueryTile tile = tile_at(op, task / segments);
    const auto [begin, end] = segments_of(op, tile);
    const int segment = begin + task % segments;
    if (segment < end) routines_.attend(op, tile, segment, &partials_[task * height]);
  });
  pool_.run(tiles, [&](int index, int) {
    const QueryTile tile = tile_at(op, index);
    const int begin = segments_of(op, tile).begin;
    finish(op, routines_, tile,
           [&](int segment) { return &partials_[(index * segments + segment - begin) * height]; });
  });
}

int AttentionRunner::tile_height(const Attention& op) const {
  const int longest = std::ranges::max(op.sequences, {}, &SequenceRows::rows).rows;
  return std::min(routines_.tile_rows, longest * op.heads.group());
}

// A sequence's tiles go head by head, so that a thread keeps reading the same keys and values.
QueryTile AttentionRunner::tile_at(const Attention& op, int index) const {
  const auto end = std::ranges::upper_bound(tile_ends_, index);
  const SequenceRows& sequence = op.sequences[end - tile_ends_.begin()];
  const int queries = sequence.rows * op.heads.group();
  const int per_head = ceil_div(queries, routines_.tile_rows);
  const int within = index - (*end - per_head * op.heads.kv);
  const int first = within % per_head * routines_.tile_rows;
  return {&sequence, within / per_head, first, std::min(routines_.tile_rows, queries - first)};
}

}  // namespace sluice::kernels::cpu
