// What a Model holds.
#pragma once

#include "frontends/llm/checkpoint.h"
#include "runtime/executor.h"
#include "runtime/report.h"

namespace tensorkiln::llm::detail {

struct ModelState {
  Config config;
  runtime::Executor executor;  ///< Of the `Decoder`.
  runtime::Report report;
  Tensor embeddings;
  DType cache;
  FileWatch files;  ///< Of the one that holds the embeddings.

  std::int64_t vocabulary_size() const { return embeddings.size(0); }
};

}  // namespace tensorkiln::llm::detail
