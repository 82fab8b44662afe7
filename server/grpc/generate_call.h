// The life of a call that runs the model once. It is a header so that gRPC's, which are slow to
// compile, are read for one file only.
//
// A Codec translates one Request and its Responses. It is made from the Pipeline, and has:
//   start(request, context, wake)  which begins the Generation
//   encode(deltas, generation)     for all that this has returned since the last call, not nothing
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/worker_pool.h"
#include "server/grpc/visit.h"
#include "server/pipeline.h"

namespace sluice::server {

// A call is tokenized and queued on one of the pipeline's workers. From then on everything that
// happens to it is a task on `pump`, a single thread shared by all calls, so it needs no lock.
template <class Codec, class Reactor>
class GenerateCall : public Reactor,
                     public std::enable_shared_from_this<GenerateCall<Codec, Reactor>> {
 public:
  using Request = typename Codec::Request;
  using Response = typename Codec::Response;

  explicit GenerateCall(Visit visit) : visit_(std::move(visit)) {}

  // gRPC keeps `message` until the call is finished, which is not before it started.
  Reactor* start(Pipeline& pipeline, const std::shared_ptr<WorkerPool>& pump,
                 const Request& message) {
    self_ = this->shared_from_this();
    pump_ = pump.get();
    status_ = visit_.enter();
    if (!status_.ok()) {
      signal(&GenerateCall::started_);
      return this;
    }
    // The task owns the pump too, since the server may be gone before its last post() returns.
    pipeline.workers().post([this, pump, &pipeline, &message] {
      status_ = visit_.attempt([&] { enqueue(pipeline, message); });
      signal(&GenerateCall::started_);
    });
    return this;
  }

  void OnCancel() override { signal(&GenerateCall::cancelled_); }
  void OnDone() override { self_.reset(); }

 protected:
  // Passes on what is new, if anything. It may throw until it has called Finish.
  virtual void send(std::vector<Delta> deltas) = 0;

  bool is_last() const { return generation_->finished(); }

  Response encode(const std::vector<Delta>& deltas) { return codec_->encode(deltas, *generation_); }

  grpc::Status succeed() { return visit_.leave(grpc::Status::OK); }

  void write_began() { writable_ = false; }
  void write_ended(bool ok) {
    if (!ok) signal(&GenerateCall::cancelled_);
    signal(&GenerateCall::writable_);
  }

 private:
  void enqueue(Pipeline& pipeline, const Request& message) {
    codec_.emplace(pipeline);
    generation_ = codec_->start(message, visit_.request_context(), [this] { signal(nullptr); });
  }

  // From any thread: sets `flag`, if there is one, and moves the call on.
  void signal(bool GenerateCall::* flag) {
    pump_->post([self = this->shared_from_this(), flag] {
      if (flag != nullptr) self.get()->*flag = true;
      self->advance();
    });
  }

  void advance() {
    if (!started_ || finished_) return;
    if (cancelled_) {
      status_ = grpc::Status::CANCELLED;
      generation_.reset();
    }
    if (!writable_) return;
    if (status_.ok()) status_ = visit_.attempt([this] { send(generation_->poll()); });

    finished_ = !status_.ok() || is_last();
    if (finished_) generation_.reset();
    if (!status_.ok()) this->Finish(visit_.leave(status_));
  }

  std::shared_ptr<GenerateCall> self_;  // until gRPC is done with it
  WorkerPool* pump_ = nullptr;

  // The worker's until started_.
  Visit visit_;
  grpc::Status status_;
  std::optional<Codec> codec_;
  std::unique_ptr<Generation> generation_;

  bool started_ = false;
  bool cancelled_ = false;
  bool writable_ = true;  // a slow reader is not polled, so its tokens wait in the Generation
  bool finished_ = false;
};

template <class Codec>
class UnaryCall final : public GenerateCall<Codec, grpc::ServerUnaryReactor> {
 public:
  UnaryCall(Visit visit, typename Codec::Response& response)
      : UnaryCall::GenerateCall(std::move(visit)), response_(response) {}

 private:
  void send(std::vector<Delta> deltas) override {
    fold(choices_, std::move(deltas));
    if (!this->is_last()) return;
    response_ = this->encode(choices_);
    this->Finish(this->succeed());
  }

  typename Codec::Response& response_;
  std::vector<Delta> choices_;
};

template <class Codec>
class StreamCall final
    : public GenerateCall<Codec, grpc::ServerWriteReactor<typename Codec::Response>> {
 public:
  explicit StreamCall(Visit visit) : StreamCall::GenerateCall(std::move(visit)) {}

  void OnWriteDone(bool ok) override { this->write_ended(ok); }

 private:
  void send(std::vector<Delta> deltas) override {
    if (deltas.empty()) return;
    response_ = this->encode(deltas);
    if (this->is_last()) {
      this->StartWriteAndFinish(&response_, {}, this->succeed());
    } else {
      this->write_began();
      this->StartWrite(&response_);
    }
  }

  typename Codec::Response response_;  // gRPC reads it until the write is done
};

}  // namespace sluice::server
