#include "kernels/offload/device.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"

namespace sluice::kernels::offload {
namespace {

// Of the host's memory, for the steps and the server.
constexpr std::int64_t kHeadroomBytes = 256 << 20;

// All that the engine looks at: the shapes, and which parts the first expert has.
ExpertWeights stand_in_for(std::span<const WeightSource> experts, Device& gpu) {
  ExpertWeights stand_in{.share_inputs = share_inputs(experts)};
  for (const WeightSource& expert : experts) stand_in.each.push_back({expert.shape});
  stand_in.each.front().bias = gpu.upload(experts.front().bias);
  gpu.upload(experts.front().inputs, stand_in.each.front());
  return stand_in;
}

// Returns the bytes per second.
double fetch_all(std::span<const Fetch> fetches, std::span<const LayerSize> sizes, Pager& pager) {
  const auto start = std::chrono::steady_clock::now();
  double bytes = 0;
  for (const Fetch& fetch : fetches) {
    pager.start(fetch);
    bytes += sizes[fetch.layer].bytes;
  }
  pager.wait_for_fetches();
  return bytes / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

OffloadDevice::OffloadDevice(std::shared_ptr<Device> gpu, std::unique_ptr<Pager> pager,
                             std::unique_ptr<Device> cpu, HostExperts::Adapt adapt)
    : gpu_(std::move(gpu)), pager_(std::move(pager)) {
  if (cpu) host_.emplace(std::move(cpu), std::move(adapt), *pager_);
  rows_.reserve(kMaxExperts);
  slots_.reserve(kMaxExperts);
}

OffloadDevice::~OffloadDevice() {
  if (tally_.cached + tally_.fetched + tally_.on_cpu == 0) return;
  log::info("experts were on the GPU {} times, fetched {} times and computed on the CPU {} times",
            tally_.cached, tally_.fetched, tally_.on_cpu);
}

ExpertWeights OffloadDevice::load_experts(std::span<const WeightSource> experts) {
  if (!loading_) return gpu_->load_experts(experts);
  const WeightShape& shape = experts.front().shape;
  const Projection projection = shape.gated ? Projection::kUp : Projection::kDown;
  claim_host_memory(static_cast<std::int64_t>(experts.size() * shape.packed_bytes()));
  pager_->add(projection, experts);
  if (host_) host_->add(projection, experts);

  ExpertWeights stand_in = stand_in_for(experts, *gpu_);
  if (projection == Projection::kUp) {
    sizes_.push_back({.experts = stand_in.count()});
    stand_ins_.push_back(stand_in.each.data());
  }
  SLUICE_CHECK(!sizes_.empty() && sizes_.back().experts == stand_in.count());
  sizes_.back().bytes += static_cast<double>(shape.packed_bytes());
  sizes_.back().multiply_adds += static_cast<double>(shape.rows) * shape.cols;
  return stand_in;
}

// Host memory is overcommitted, so without this check the kernel would kill the process instead.
void OffloadDevice::claim_host_memory(std::int64_t bytes) {
  if (host_ && 2 * bytes + kHeadroomBytes > available_memory()) {
    log::warning("host memory cannot hold the experts twice, so the CPU will compute none of them");
    host_.reset();
  }
  if (bytes + kHeadroomBytes > available_memory()) {
    throw Error("the offloaded experts do not fit in host memory, which is full after {} layers",
                sizes_.size());
  }
}

std::int64_t OffloadDevice::least_cache_bytes() const {
  if (sizes_.empty()) return 0;
  return std::ranges::max(sizes_, {}, &LayerSize::experts).experts *
         static_cast<std::int64_t>(pager_->slot_bytes());
}

void OffloadDevice::open_cache(std::int64_t bytes, const std::optional<Rates>& rates) {
  SLUICE_CHECK(loading_ && bytes >= least_cache_bytes());
  loading_ = false;
  if (sizes_.empty()) return;
  std::int64_t experts = 0;
  for (const LayerSize& size : sizes_) experts += size.experts;
  const auto slot_bytes = static_cast<std::int64_t>(pager_->slot_bytes());
  const int slots = std::min<std::int64_t>({bytes / slot_bytes, experts, kAbsentExpert});
  pager_->allocate_slots(slots);
  planner_.emplace(sizes_, slots);

  Rates measured{.fetched_bytes = fetch_all(planner_->fill(), sizes_, *pager_)};
  log::info("the GPU caches {} of {} experts in {}, and fetches others at {:.1f} GB/s", slots,
            experts, format_bytes(slots * slot_bytes), measured.fetched_bytes / 1e9);
  if (host_) {
    host_->measure(sizes_, measured);
    log::info("the {} computes experts at {:.1f} GB/s, or {:.0f} G multiply-adds a second",
              host_->description(), measured.cpu_bytes / 1e9, measured.cpu_multiply_adds / 1e9);
  }
  planner_->set_rates(rates.value_or(measured));
}

std::size_t OffloadDevice::input_bytes(const Workload& workload) const {
  return host_ ? sizeof(float) * workload.rows * workload.mixture.hidden : 0;
}

std::int64_t OffloadDevice::reserved_bytes(const Workload& workload) const {
  return gpu_->reserved_bytes(workload) + static_cast<std::int64_t>(input_bytes(workload));
}

void OffloadDevice::reserve(const Workload& workload) {
  gpu_->reserve(workload);
  if (workload.mixture.hidden == 0) return;
  const std::size_t id_bytes = sizeof(ExpertId) * workload.rows * workload.mixture.active;
  if (id_bytes > chosen_.size()) chosen_ = pager_->allocate_pinned(id_bytes);
  input_ = gpu_->allocate(input_bytes(workload));
  if (host_) host_->reserve(workload);
}

Profile OffloadDevice::profile() const {
  Profile profile = gpu_->profile();
  profile.overlaps = false;
  return profile;
}

void OffloadDevice::begin(StepKind kind) {
  exact_ = kind.exact;
  gpu_->begin({.exact = exact_});
}

void OffloadDevice::finish() {
  exact_ = true;
  gpu_->finish();
}

void OffloadDevice::write(void* to, std::span<const std::byte> bytes) {
  finish();
  gpu_->write(to, bytes);
}

void OffloadDevice::read(const void* from, std::span<std::byte> out) {
  finish();
  gpu_->read(from, out);
}

// The CPU computes while the needed fetches run, and the GPU while those for later turns do.
void OffloadDevice::run(const Experts& op) {
  const auto found = std::ranges::find(stand_ins_, op.up->each.data());
  if (found == stand_ins_.end() || op.in.rows == 0) return gpu_->run(op);
  SLUICE_CHECK(planner_.has_value());
  const int layer = static_cast<int>(found - stand_ins_.begin());
  gpu_->finish();
  gpu_->begin({.exact = exact_});

  const std::span<const int> rows = count_rows(layer, op);
  const Turn& turn =
      planner_->plan(layer, rows, op.in.rows, exact_ || !host_, pager_->is_fetching());
  tally_.cached += turn.cached;
  tally_.fetched += std::ssize(turn.needed);
  tally_.on_cpu += turn.on_cpu;
  for (const Fetch& fetch : turn.needed) pager_->start(fetch);

  const bool uses_gpu = turn.cached > 0 || !turn.needed.empty();
  Experts rest = op;
  if (turn.on_cpu > 0) {
    if (uses_gpu && op.in.data == op.out.data) {  // the CPU's part is about to be added to it
      rest.in.data = input_.data();
      pager_->copy(
          std::array{Pager::Copy{rest.in.data, op.in.data, op.in.rows * op.in.row_bytes()}});
    }
    host_->run(layer, narrowed(op, turn.cpu_slots), chosen_.data<ExpertId>());
  }
  if (turn.waits) pager_->wait_for_fetches();
  for (const Fetch& fetch : turn.ahead) pager_->start(fetch);

  rest.up = &pager_->in_slots(layer, Projection::kUp);
  rest.down = &pager_->in_slots(layer, Projection::kDown);
  if (uses_gpu) gpu_->run(narrowed(rest, turn.gpu_slots));
}

// Also leaves the ids in `chosen_`.
std::span<const int> OffloadDevice::count_rows(int layer, const Experts& op) {
  const Assignments& assignments = op.assignments;
  const std::span chosen(chosen_.data<ExpertId>(), op.in.rows * assignments.active);
  SLUICE_CHECK(chosen.size_bytes() <= chosen_.size());
  pager_->copy(std::array{Pager::Copy{.to = chosen.data(),
                                      .from = assignments.experts,
                                      .row_bytes = sizeof(ExpertId) * assignments.active,
                                      .rows = op.in.rows,
                                      .from_pitch = sizeof(ExpertId) * assignments.pitch}});
  rows_.assign(sizes_[layer].experts, 0);
  for (const ExpertId id : chosen) {
    if (const ExpertId expert = op.slot_of(id); expert != kAbsentExpert) ++rows_.at(expert);
  }
  return rows_;
}

// `op` may already leave some experts to other ranks; `slots` has an entry for each of the rest.
// The result is good until the next call.
Experts OffloadDevice::narrowed(Experts op, std::span<const ExpertId> slots) {
  if (op.slots.empty()) {
    op.slots = slots;
    return op;
  }
  slots_.clear();
  for (const ExpertId own : op.slots) slots_.push_back(own == kAbsentExpert ? own : slots[own]);
  op.slots = slots_;
  return op;
}

}  // namespace sluice::kernels::offload
