#pragma once

#include <memory>

#include "base/function_ref.h"
#include "kernels/collectives.h"
#include "kernels/cuda/collectives/alarm.h"
#include "kernels/cuda/runtime/step.h"

namespace sluice::kernels::cuda {

// What collectives need of the device whose steps they are part of.
class Recorder {
 public:
  virtual ~Recorder() = default;

  // Makes its GPU the calling thread's.
  virtual void select() const = 0;
  virtual void record(FunctionRef<void(Step&)> operation) = 0;

  // Until detach(), a step fails if the alarm is raised before it has finished.
  virtual void attach(Alarm& alarm) = 0;
  // Also forgets all that was recorded or captured.
  virtual void detach() noexcept = 0;
};

std::unique_ptr<Collectives> make_collectives(Recorder& device, const Membership& membership,
                                              Rendezvous& rendezvous);

}  // namespace sluice::kernels::cuda
