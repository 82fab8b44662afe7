#include "kernels/cuda/experts/pager.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/quantized/quantized.h"
#include "kernels/cuda/runtime/handles.h"
#include "kernels/cuda/runtime/memory.h"

namespace sluice::kernels::cuda {
namespace {

using offload::Fetch;
using offload::Projection;

// `weight` as it would be if the memory at `from` were copied to `offset` in `to`.
Weight relocated(const Weight& weight, const std::byte* from, const Buffer& to,
                 std::size_t offset) {
  const auto part = [&](const Buffer& own) {
    return own.size() == 0 ? Buffer{} : to.borrow(offset + (own.data() - from), own.size());
  };
  return {weight.shape,
          part(weight.data),
          part(weight.bias),
          part(weight.input_order),
          part(weight.input_scales),
          part(weight.input_signs)};
}

// One projection of every layer. Its slots are as large as the largest layer's, and have one
// directory, whose entries arrive with their experts.
class Pool {
 public:
  // The device packs the experts as it would to keep them.
  void add(Device& gpu, std::span<const WeightSource> experts) {
    const ExpertWeights packed = gpu.load_experts(experts);
    Layer layer{.pinned = allocate_pinned(packed.storage.size()),
                .expert_bytes = packed.storage.size() / packed.count(),
                .in_slots = {.share_inputs = packed.share_inputs}};
    gpu.read(packed.storage.data(), {layer.pinned.data(), layer.pinned.size()});
    for (const Weight& expert : packed.each) {
      layer.stored.push_back(relocated(expert, packed.storage.data(), layer.pinned, 0));
      layer.in_slots.each.push_back({expert.shape});
    }
    // Kernels take a shared transform from the first expert, whatever its slot holds by then.
    gpu.upload(experts.front().inputs, layer.in_slots.each.front());
    stride_ = std::max(stride_, layer.expert_bytes);
    layers_.push_back(std::move(layer));
  }

  void allocate_slots(int count) {
    slots_ = allocate_on_device(count * stride_);
    directory_ = allocate_on_device(count * sizeof(InputRules));
    entries_ = allocate_pinned(directory_.size());
    // Kernels find a slot by the first expert's parts, and by the storage's size for each expert.
    for (Layer& layer : layers_) {
      ExpertWeights& view = layer.in_slots;
      SLUICE_CHECK(view.count() <= count);
      Weight first = relocated(layer.stored.front(), layer.pinned.data(), slots_, 0);
      view.each.front().data = std::move(first.data);
      view.each.front().bias = std::move(first.bias);
      view.storage = slots_.borrow(0, view.count() * stride_);
      view.directory = directory_.borrow(0, directory_.size());
    }
  }

  std::size_t slot_bytes() const { return stride_ + sizeof(InputRules); }
  const ExpertWeights& in_slots(int layer) const { return layers_[layer].in_slots; }

  void start(const Fetch& fetch, cudaStream_t stream) {
    const auto send = [stream](void* to, const void* from, std::size_t bytes) {
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream), "fetch an expert");
    };
    const Layer& layer = layers_[fetch.layer];
    const std::byte* expert = layer.pinned.data() + fetch.expert * layer.expert_bytes;
    const std::size_t offset = fetch.slot * stride_;
    send(slots_.data() + offset, expert, layer.expert_bytes);
    if (layer.in_slots.share_inputs) return;

    // An earlier fetch to this slot may still send the entry. This one then sends it again.
    InputRules* entry = entries_.data<InputRules>() + fetch.slot;
    *entry = input_rules_of(relocated(layer.stored[fetch.expert], expert, slots_, offset));
    send(directory_.data<InputRules>() + fetch.slot, entry, sizeof *entry);
  }

 private:
  struct Layer {
    Buffer pinned;
    std::size_t expert_bytes = 0;
    std::vector<Weight> stored;  // in `pinned`
    ExpertWeights in_slots;
  };

  std::vector<Layer> layers_;
  std::size_t stride_ = 0;
  Buffer slots_;
  Buffer directory_;
  Buffer entries_;  // pinned
};

class CudaPager final : public offload::Pager {
 public:
  explicit CudaPager(Device& gpu) : gpu_(gpu) {}
  ~CudaPager() override { check_release(cudaStreamSynchronize(fetches_.get())); }

  void add(Projection projection, std::span<const WeightSource> experts) override {
    (projection == Projection::kUp ? up_ : down_).add(gpu_, experts);
  }

  void allocate_slots(int count) override {
    up_.allocate_slots(count);
    down_.allocate_slots(count);
  }

  Buffer allocate_pinned(std::size_t bytes) override { return cuda::allocate_pinned(bytes); }

  std::size_t slot_bytes() const override { return up_.slot_bytes() + down_.slot_bytes(); }

  const ExpertWeights& in_slots(int layer, Projection projection) const override {
    return (projection == Projection::kUp ? up_ : down_).in_slots(layer);
  }

  void start(const Fetch& fetch) override {
    up_.start(fetch, fetches_.get());
    down_.start(fetch, fetches_.get());
  }

  bool is_fetching() override {
    const cudaError_t status = cudaStreamQuery(fetches_.get());
    if (status == cudaErrorNotReady) return true;
    check(status, "fetch an expert");
    return false;
  }

  void wait_for_fetches() override {
    check(cudaStreamSynchronize(fetches_.get()), "fetch an expert");
  }

  void copy(std::span<const Copy> copies) override {
    cudaStream_t stream = copies_.get();
    for (const auto& [to, from, bytes, rows, pitch] : copies) {
      if (bytes == 0) continue;
      check(rows == 1
                ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)
                : cudaMemcpy2DAsync(to, bytes, from, pitch, bytes, rows, cudaMemcpyDefault, stream),
            "copy memory");
    }
    check(cudaStreamSynchronize(stream), "copy memory");
  }

 private:
  Device& gpu_;
  Pool up_;
  Pool down_;
  Stream fetches_ = make_stream();
  Stream copies_ = make_stream();
};

}  // namespace

std::unique_ptr<offload::Pager> make_pager(Device& gpu) { return std::make_unique<CudaPager>(gpu); }

}  // namespace sluice::kernels::cuda
