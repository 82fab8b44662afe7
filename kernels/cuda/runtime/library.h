// NVIDIA's large libraries are loaded only when they are wanted.
#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace sluice::kernels::cuda {

// A library is never closed: it keeps state in the CUDA context, and graphs name its kernels.
inline void* open_library(const char* file) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error("{}", dlerror());
  return library;
}

inline void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw Error("it lacks {}", name);
  return symbol;
}

}  // namespace sluice::kernels::cuda

// Declares a member that points to the function `name`, in a struct that starts with `library`.
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is being declared
#define SLUICE_IMPORT(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(find_symbol(library, #name))
// NOLINTEND(bugprone-macro-parentheses)
