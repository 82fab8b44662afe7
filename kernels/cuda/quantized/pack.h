// From a checkpoint's rows to a PanelLayout.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/cuda/quantized/layout.h"
#include "kernels/cuda/quantized/method.h"

namespace sluice::kernels::cuda {

PanelLayout panel_layout(const WeightShape& shape, const MethodChoice& choice);

// Fills all of one panel's codes and table. May be called from several threads at once.
void pack_panel(const WeightSource& source, const PanelLayout& layout, int panel,
                std::span<std::byte> codes, std::span<std::byte> table);

}  // namespace sluice::kernels::cuda
