#include "kernels/cuda/experts/experts.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/linear/linear.h"
#include "kernels/cuda/quantized/dispatch.h"
#include "kernels/cuda/quantized/quantized.h"

namespace sluice::kernels::cuda {
namespace {

// How the scratch memory is divided, after the products' workspace.
class Scratch {
 public:
  struct Part {
    std::size_t offset;
    std::size_t bytes;
  };

  Scratch(int pairs, int hidden, int intermediate) {
    const auto each = [&](std::size_t bytes) { return pairs * bytes; };
    count = take(sizeof(int));
    sources = take(each(sizeof(int)));
    owners = take(each(sizeof(ExpertId)));
    places = take(each(sizeof(int)));
    up_bands = take(each(sizeof(Band)));
    down_bands = take(each(sizeof(Band)));
    middle = take(each(size_of(DType::kF16) * intermediate));
    down_operand = take(operand_bytes_for(pairs, intermediate));
    results = take(std::max(each(sizeof(float) * hidden), operand_bytes_for(pairs, hidden)));
    up_operand = results;  // it is spent before they are written
  }

  std::size_t bytes() const { return end_; }

  Part count, sources, owners, places, up_bands, down_bands;
  Part up_operand, middle, down_operand, results;

 private:
  Part take(std::size_t size) {
    return {std::exchange(end_, end_ + round_up<std::size_t>(size, 256)), size};
  }

  std::size_t end_ = kWorkspaceBytes;
};

// The launches of one Experts.
class ExpertsRecording {
 public:
  ExpertsRecording(Step& step, const Experts& op)
      : step_(step),
        op_(op),
        rows_(step.rows(op.in.rows)),
        most_pairs_(rows_.bucket * op.assignments.active),
        scratch_(most_pairs_, op.in.cols, op.down->shape().cols) {
    SLUICE_CHECK(scratch_.bytes() <= step.scratch().size());
  }

  void record() {
    const int pairs = op_.in.rows * op_.assignments.active;
    const WeightShape& down_shape = op_.down->shape();
    const Matrix middle{at(scratch_.middle), pairs, down_shape.cols, down_shape.type};
    const Matrix results{at(scratch_.results), pairs, op_.out.cols};
    const SortedPairs sorted{at<int>(scratch_.count), at<int>(scratch_.sources),
                             at<ExpertId>(scratch_.owners), at<int>(scratch_.places)};
    const Projection up = projection(*op_.up, scratch_.up_bands, scratch_.up_operand);
    const Projection down = projection(*op_.down, scratch_.down_bands, scratch_.down_operand);

    step_.launch(group_kernel(), {dim3(1), kGroupThreads},
                 {op_.assignments, stage_slots(), rows_.count, sorted, up.list, down.list});
    multiply(up, sorted, sorted.sources,
             {.in = op_.in, .norm = op_.norm, .activation = op_.activation, .out = middle});
    multiply(down, sorted, nullptr, {.in = middle, .out = results});
    const dim3 blocks(rows_.bucket, ceil_div(op_.out.cols, kCombineThreads * kQuad));
    step_.launch(combine_kernel(), {blocks, kCombineThreads},
                 {ref_of(results), sorted.places, op_.assignments, rows_.count, ref_of(op_.out)});
  }

 private:
  struct Projection {
    const ExpertWeights& experts;
    GemmProblem problem;
    BandList list;
    std::span<std::byte> operand;
  };

  template <class T = std::byte>
  T* at(Scratch::Part part) const {
    return reinterpret_cast<T*>(step_.scratch().data() + part.offset);
  }

  const ExpertId* stage_slots() {
    if (op_.slots.empty()) return nullptr;
    const Staged<ExpertId> staged = step_.stage<ExpertId>(op_.slots.size());
    std::ranges::copy(op_.slots, staged.host.begin());
    return staged.device;
  }

  Projection projection(const ExpertWeights& experts, Scratch::Part bands,
                        Scratch::Part operand) const {
    // Absent experts take their share of the pairs, and so make the others' tiles shorter.
    const int sharing = std::max<int>(experts.count(), std::ssize(op_.slots));
    const auto [problem, plan] =
        plan_grouped(step_.traits(), experts.shape(), sharing, most_pairs_);
    return {experts,
            problem,
            {at<Band>(bands), problem.most_row_tiles(plan.shape), plan.shape.rows},
            {at(operand), operand.bytes}};
  }

  void multiply(const Projection& projection, const SortedPairs& sorted, const int* sources,
                Linear linear) {
    linear.weight = &projection.experts.each.front();
    const Grouping grouping{.experts = &projection.experts,
                            .problem = projection.problem,
                            .pairs = {sorted.count, most_pairs_},
                            .bands = std::span(projection.list.bands, projection.list.entries),
                            .owners = sorted.owners,
                            .sources = sources};
    const Recording recording(step_, linear, grouping, projection.operand);
    linear.weight->shape.quantization ? record_quantized(recording) : record_dense(recording);
  }

  Step& step_;
  const Experts& op_;
  Rows rows_;
  int most_pairs_;
  Scratch scratch_;
};

}  // namespace

GroupedPlan plan_grouped(const Traits& traits, const WeightShape& shape, int experts, int pairs) {
  const GemmProblem problem = GemmProblem::on(traits, shape, pairs, experts);
  return {problem, plan_for_any_format(problem, traits.architecture)};
}

Needs experts_needs(const Workload& workload) {
  const ExpertLoad& most = workload.mixture;
  const Scratch scratch(row_bucket(workload.rows) * most.active, most.hidden, most.intermediate);
  return {.scratch_bytes = scratch.bytes(),
          .staged_bytes = 2 * 16 + sizeof(ExpertId) * most.experts};
}

void record_experts(Step& step, const Experts& op) {
  const WeightShape& up = op.up->shape();
  const WeightShape& down = op.down->shape();
  SLUICE_CHECK(up.gated && !down.gated && up.outputs() == down.cols && down.rows == op.out.cols);
  SLUICE_CHECK(op.in.type == DType::kF32 && op.out.type == DType::kF32);
  SLUICE_CHECK(op.in.rows == op.out.rows && op.up->count() == op.down->count());
  SLUICE_CHECK(op.assignments.active > 0 && op.assignments.active <= kMaxActiveExperts);
  ExpertsRecording(step, op).record();
}

}  // namespace sluice::kernels::cuda
