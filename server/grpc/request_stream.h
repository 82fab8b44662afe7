// The life of a ModelStreamInfer call: any number of requests, which run at once.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "server/grpc/open_inference.h"
#include "server/grpc/visit.h"
#include "server/pipeline.h"

namespace sluice::server {

// As in a GenerateCall, a worker starts each request, and all else is a task on the pump. The next
// request is read only once that is done, and only while few enough are open: a client that sends
// and never reads is held back by flow control.
class RequestStream final : public grpc::ServerBidiReactor<inference::ModelInferRequest,
                                                           inference::ModelStreamInferResponse>,
                            public std::enable_shared_from_this<RequestStream> {
 public:
  RequestStream(Pipeline& pipeline, Entrance& entrance, grpc::CallbackServerContext& context)
      : pipeline_(pipeline),
        entrance_(entrance),
        context_(context),
        visit_(entrance, context, "ModelStreamInfer", Visit::Kind::kStream) {}

  RequestStream* start(const std::shared_ptr<WorkerPool>& pump) {
    self_ = shared_from_this();
    pump_ = pump.get();
    shared_pump_ = pump;
    status_ = visit_.enter();
    on_pump([] {});
    return this;
  }

  void OnReadDone(bool ok) override {
    on_pump([this, ok] {
      if (ok && status_.ok()) {
        prepare();
      } else {
        intake_ = Intake::kClosed;
      }
    });
  }

  void OnWriteDone(bool ok) override {
    on_pump([this, ok] {
      writing_ = false;
      if (!ok) status_ = grpc::Status::CANCELLED;
    });
  }

  void OnCancel() override {
    on_pump([this] { status_ = grpc::Status::CANCELLED; });
  }

  void OnDone() override { self_.reset(); }

 private:
  static constexpr std::size_t kMaxOpenRequests = 1024;

  enum class Intake : std::uint8_t { kIdle, kReading, kPreparing, kClosed };

  struct OpenRequest {
    Visit visit;
    TensorCodec codec;
    std::string id;  // the client's
    grpc::Status status;
    std::unique_ptr<Generation> generation;
    std::vector<Delta> unsent;
  };

  // From any thread.
  template <class Event>
  void on_pump(Event event) {
    pump_->post([self = shared_from_this(), event = std::move(event)] {
      event();
      self->advance();
    });
  }

  void prepare() {
    intake_ = Intake::kPreparing;
    const std::uint64_t serial = requests_read_++;
    const auto request = std::make_shared<OpenRequest>(OpenRequest{
        .visit = Visit(entrance_, context_, "ModelStreamInfer.request", Visit::Kind::kMessage),
        .codec = TensorCodec(pipeline_, /*may_stream=*/true),
        .id = incoming_.id()});
    // The task owns the pump too, since the server may be gone before its last post() returns.
    pipeline_.workers().post([this, pump = shared_pump_.lock(), request, serial] {
      const auto wake = [this, serial] { on_pump([this, serial] { woken_.push_back(serial); }); };
      request->status = request->visit.enter();
      if (request->status.ok()) {
        request->status = request->visit.attempt([&] {
          request->generation =
              request->codec.start(incoming_, request->visit.request_context(), wake);
        });
      }
      on_pump([this, request, serial] {
        open_.emplace(serial, std::move(*request));
        woken_.push_back(serial);
        intake_ = Intake::kIdle;
      });
    });
  }

  void advance() {
    if (finished_) return;
    if (!status_.ok()) abandon_requests();
    while (!writing_ && !woken_.empty()) {
      const auto found = open_.find(woken_.front());
      woken_.pop_front();
      if (found != open_.end() && report(found->second)) open_.erase(found);
    }
    if (status_.ok() && intake_ == Intake::kIdle && open_.size() < kMaxOpenRequests) {
      intake_ = Intake::kReading;
      StartRead(&incoming_);
    }
    const bool no_more = status_.ok() ? intake_ == Intake::kClosed : intake_ != Intake::kPreparing;
    finished_ = no_more && open_.empty() && !writing_;
    if (finished_) Finish(visit_.leave(status_));
  }

  void abandon_requests() {
    for (auto& [serial, request] : open_) request.visit.leave(status_);
    open_.clear();
  }

  // Writes the request's news, if it has any to send yet. Returns whether it has ended.
  bool report(OpenRequest& request) {
    std::optional<inference::ModelInferResponse> piece;
    if (request.status.ok()) request.status = request.visit.attempt([&] { piece = poll(request); });
    if (request.status.ok() && !piece) return false;

    const bool ended = !request.status.ok() || request.generation->finished();
    outgoing_.set_error_message(request.status.error_message());
    if (!request.status.ok() && outgoing_.error_message().empty()) {
      outgoing_.set_error_message("the call was cancelled");
    }
    inference::ModelInferResponse& response = *outgoing_.mutable_infer_response();
    response = std::move(piece).value_or(inference::ModelInferResponse());
    response.set_id(request.id);
    (*response.mutable_parameters())["triton_final_response"].set_bool_param(ended);
    if (ended) request.visit.leave(request.status);
    writing_ = true;
    StartWrite(&outgoing_);
    return ended;
  }

  static std::optional<inference::ModelInferResponse> poll(OpenRequest& request) {
    Generation& generation = *request.generation;
    if (request.codec.streams()) {
      const std::vector<Delta> deltas = generation.poll();
      if (!deltas.empty()) return request.codec.encode(deltas, generation);
    } else {
      fold(request.unsent, generation.poll());
      if (generation.finished()) return request.codec.encode(request.unsent, generation);
    }
    return std::nullopt;
  }

  Pipeline& pipeline_;
  Entrance& entrance_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<RequestStream> self_;  // until gRPC is done with it
  WorkerPool* pump_ = nullptr;
  std::weak_ptr<WorkerPool> shared_pump_;  // the same; the pump's own tasks may not own it

  Visit visit_;
  grpc::Status status_;
  bool finished_ = false;

  Intake intake_ = Intake::kIdle;
  inference::ModelInferRequest incoming_;  // gRPC's while kReading, and a worker's while kPreparing
  std::uint64_t requests_read_ = 0;
  std::map<std::uint64_t, OpenRequest> open_;
  std::deque<std::uint64_t> woken_;  // those of them that may have news

  bool writing_ = false;
  inference::ModelStreamInferResponse outgoing_;  // gRPC's while writing_
};

}  // namespace sluice::server
