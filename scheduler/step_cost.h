#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

namespace sluice::scheduler {

using Seconds = std::chrono::duration<double>;

// Learns how long an executor's steps take, as pace × (overhead + rows). The overhead is the time
// to read the weights, counted in rows, and belongs to the model and the device. The pace drifts
// with the contexts' lengths and with whatever else the machine does, and a regression would take
// that drift for an effect of the rows. So each of a range of overheads follows the pace closely,
// and the one that has best predicted changes of size is believed.
class StepCost {
 public:
  StepCost() {
    for (int i = 0; i < kFits; ++i) fits_[i].overhead = std::exp2(i / 2.0);
  }

  void record(int rows, Seconds time) {
    if (time <= Seconds::zero()) return;
    const bool is_first = last_rows_ == 0;
    const bool is_telling = !is_first && rows != last_rows_;
    for (Fit& fit : fits_) {
      const double surprise = std::log(time.count() / (fit.overhead + rows)) - fit.log_pace;
      fit.log_pace += is_first ? surprise : kPaceGain * surprise;
      if (is_telling) fit.error = (kErrorDecay * fit.error) + std::abs(surprise);
    }
    if (is_telling) best_ = std::ranges::min_element(fits_, {}, &Fit::error) - fits_.begin();
    pace_ = Seconds(std::exp(fits_[best_].log_pace));
    last_rows_ = rows;
  }

  // For `rows` in all, spread over some steps.
  Seconds time(double rows, int steps = 1) const {
    return pace_ * ((steps * fits_[best_].overhead) + rows);
  }

  // The inverse, for one step. Negative if even an empty one takes longer.
  double rows_within(Seconds limit) const { return (limit / pace_) - fits_[best_].overhead; }

 private:
  static constexpr int kFits = 21;  // overheads from 1 to 1024
  static constexpr double kPaceGain = 0.5;
  static constexpr double kErrorDecay = 0.97;

  struct Fit {
    double overhead = 0;
    double log_pace = 0;
    double error = 0;
  };

  std::array<Fit, kFits> fits_;
  std::ptrdiff_t best_ = 6;  // 8 rows, as on a small CPU
  Seconds pace_{1e-9};       // next to nothing, until a step has been timed
  int last_rows_ = 0;
};

}  // namespace sluice::scheduler
