#include "engine/checkpoint/experts.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sluice::engine {
namespace {

using Part = MatrixStack::Part;

// Of the gate, up and down projections.
template <class T>
using Each = std::array<T, 3>;

constexpr Each<Projection StoredExpert::*> kProjections{&StoredExpert::gate, &StoredExpert::up,
                                                        &StoredExpert::down};
constexpr int kDown = 2;

struct Layout {
  Each<const char*> names;  // of a stack under the block, or of a module under "experts.N"
  bool stacked = true;
  Each<Part> parts{Part::kWhole, Part::kWhole, Part::kWhole};
  bool transposed = false;
};

constexpr Each<const char*> kFused{"experts.gate_up_proj", "experts.gate_up_proj",
                                   "experts.down_proj"};
constexpr Each<Part> kHalves{Part::kFirstHalf, Part::kSecondHalf, Part::kWhole};

// Of those that a checkpoint has equally many tensors of, the first is taken.
constexpr std::array kLayouts{
    Layout{.names = {"gate_proj", "up_proj", "down_proj"}, .stacked = false},
    Layout{.names = {"w1", "w3", "w2"}, .stacked = false},  // Mixtral
    Layout{.names = kFused, .parts = kHalves},              // transformers v5
    Layout{.names = {"input_linear.weight", "input_linear.weight", "output_linear.weight"},
           .parts = kHalves},                                                        // Granite
    Layout{.names = {"experts.gate_proj", "experts.up_proj", "experts.down_proj"}},  // GGUF
};

// Its names are transformers' own, and its shapes can be too. Only the biases tell them apart.
constexpr Layout kGptOss{
    .names = kFused, .parts = {Part::kEvenRows, Part::kOddRows, Part::kWhole}, .transposed = true};

class ExpertReader {
 public:
  ExpertReader(Checkpoint& checkpoint, const std::string& block, const ExpertDimensions& dimensions)
      : checkpoint_(checkpoint), prefix_(block + "."), dimensions_(dimensions) {}

  std::vector<StoredExpert> take() {
    const Layout& layout = find_layout();
    if (!layout.stacked) check_count(layout);
    std::vector<StoredExpert> experts(dimensions_.count);
    for (int projection = 0; projection < std::ssize(kProjections); ++projection) {
      if (layout.stacked) {
        take_stack(layout, projection, experts);
      } else {
        take_modules(layout, projection, experts);
      }
    }
    return experts;
  }

 private:
  int rows(int projection) const {
    return projection == kDown ? dimensions_.hidden : dimensions_.intermediate;
  }
  int cols(int projection) const {
    return projection == kDown ? dimensions_.intermediate : dimensions_.hidden;
  }
  std::string module(int expert, const char* name) const {
    return fmt::format("{}experts.{}.{}", prefix_, expert, name);
  }

  // How many of an expert's three projections the checkpoint has, if this is its layout.
  std::ptrdiff_t present(const Layout& layout, int expert = 0) const {
    return std::ranges::count_if(layout.names, [&](const char* name) {
      return layout.stacked ? checkpoint_.contains_stack(prefix_ + name)
                            : checkpoint_.contains_matrix(module(expert, name));
    });
  }

  // The best fit rather than a perfect one, so that a missing tensor is reported by its own name.
  const Layout& find_layout() const {
    const Layout& best = *std::ranges::max_element(
        kLayouts, {}, [this](const Layout& layout) { return present(layout); });
    return dimensions_.bias && best.names[0] == std::string_view(kFused[0]) ? kGptOss : best;
  }

  void check_count(const Layout& layout) {
    const int wanted = dimensions_.count;
    if (present(layout, wanted - 1) > 0 && present(layout, wanted) == 0) return;
    int stored = 0;
    while (present(layout, stored) > 0) ++stored;
    if (stored == 0) return;  // they are random, or else the first is about to be missed
    const StoredMatrix last =
        checkpoint_.take_matrix(module(stored - 1, layout.names[0]), rows(0), cols(0));
    throw Error("{} is in the last of {} experts, but config.json calls for {}", last.origin,
                stored, wanted);
  }

  void take_modules(const Layout& layout, int projection, std::span<StoredExpert> experts) {
    for (int expert = 0; expert < dimensions_.count; ++expert) {
      const std::string name = module(expert, layout.names[projection]);
      Projection& out = experts[expert].*kProjections[projection];
      out.matrix = checkpoint_.take_matrix(name, rows(projection), cols(projection));
      if (!dimensions_.bias) continue;
      const Tensor bias = checkpoint_.take(name + ".bias", {rows(projection)});
      out.bias = read_floats(bias.read, bias.type, rows(projection));
    }
  }

  void take_stack(const Layout& layout, int projection, std::span<StoredExpert> experts) {
    const MatrixStack stack{.name = prefix_ + layout.names[projection],
                            .count = dimensions_.count,
                            .rows = rows(projection),
                            .cols = cols(projection),
                            .part = layout.parts[projection],
                            .transposed = layout.transposed};
    std::vector<StoredMatrix> matrices = checkpoint_.take_stack(stack);
    Tensor biases;
    if (dimensions_.bias) {
      biases = checkpoint_.take(stack.name + "_bias", {stack.count, stack.stored_rows()});
    }
    for (int expert = 0; expert < stack.count; ++expert) {
      Projection& out = experts[expert].*kProjections[projection];
      out.matrix = std::move(matrices[expert]);
      if (!dimensions_.bias) continue;
      const ReadBytes bias = stack.rows_of(expert, biases.read, size_of(biases.type));
      out.bias = read_floats(bias, biases.type, stack.rows);
    }
  }

  Checkpoint& checkpoint_;
  std::string prefix_;
  ExpertDimensions dimensions_;
};

}  // namespace

std::vector<StoredExpert> take_experts(Checkpoint& checkpoint, const std::string& block,
                                       const ExpertDimensions& dimensions) {
  return ExpertReader(checkpoint, block, dimensions).take();
}

}  // namespace sluice::engine
