// The part of NCCL 2's binary interface that is used. NCCL does not come with the CUDA Toolkit, so
// the build does without its header. The CUDA tests compare the two.
#pragma once

#include <driver_types.h>

#include <array>
#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)
namespace nccl {

enum class Result : int {
  kSuccess = 0,
  kUnhandledCudaError = 1,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
};

enum class Type : int { kUint8 = 1, kFloat32 = 7 };
enum class Reduction : int { kSum = 0 };

struct Comm;

struct UniqueId {
  std::array<char, 128> bytes;
};

Result ncclGetVersion(int* version);
const char* ncclGetErrorString(Result result);
const char* ncclGetLastError(Comm* comm);

Result ncclGetUniqueId(UniqueId* id);
Result ncclCommInitRank(Comm** comm, int ranks, UniqueId id, int rank);
Result ncclCommGetAsyncError(Comm* comm, Result* error);
Result ncclCommAbort(Comm* comm);

Result ncclAllReduce(const void* from, void* to, std::size_t count, Type type, Reduction reduction,
                     Comm* comm, cudaStream_t stream);
Result ncclAllGather(const void* from, void* to, std::size_t count, Type type, Comm* comm,
                     cudaStream_t stream);
Result ncclSend(const void* from, std::size_t count, Type type, int peer, Comm* comm,
                cudaStream_t stream);
Result ncclRecv(void* to, std::size_t count, Type type, int peer, Comm* comm, cudaStream_t stream);
Result ncclGroupStart();
Result ncclGroupEnd();

}  // namespace nccl
// NOLINTEND(readability-identifier-naming, performance-enum-size)
