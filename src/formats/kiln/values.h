// The small messages of proto/kiln.proto: sizes, tensor descriptions, constants and attributes. Each `write`
// gives a message's bytes, and each `read` takes them. The numbers of the fields are the schema's.
#pragma once

#include <protozero/pbf_writer.hpp>

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/protobuf.h"
#include "graph/graph.h"
#include "runtime/container.h"
#include "symbolic/symbolic.h"

namespace tensorkiln::kiln {

using graph::Graph;

/// Of graphs within graphs, and of expressions within loops and branches.
inline constexpr int deepest_nesting = 64;

/// The message that `fill` writes.
template <typename Fill>
std::string make_message(Fill fill) {
  std::string bytes;
  protozero::pbf_writer out(bytes);
  fill(out);
  return bytes;
}

/// The entry of a table that a file refers to.
template <typename T>
const T& entry_of(const std::vector<T>& table, std::int64_t position, const char* what) {
  if (position < 0 || position >= std::ssize(table)) {
    fail(ErrorKind::value, "it refers to {} {}, but {} come before", what, position, table.size());
  }
  return table[position];
}

/// How the leaves of one function are written, since their identities mean nothing to another process.
class Leaves {
 public:
  /// Variables are numbered as they are met.
  std::uint64_t number_of(const AtomPtr& variable);
  const std::vector<AtomPtr>& variables() const { return variables_; }
  /// Distinct symbols get distinct names.
  const std::string& name_of(const Atom& symbol);

 private:
  std::unordered_map<std::uint64_t, std::uint64_t> numbers_;
  std::vector<AtomPtr> variables_;
  std::map<std::pair<std::string, std::uint64_t>, std::string> names_;
  std::set<std::string> taken_;
};

/// Only an index inside an expression has variables.
std::string write_dim(const Dim& x, Leaves& leaves);
Dim read_dim(std::string_view message, const std::vector<Dim>& variables = {});

std::string write_desc(const TensorDesc& desc);
TensorDesc read_desc(std::string_view message);

/// Adds the elements to `weights`.
std::string write_constant(const Tensor& tensor, runtime::Section& weights, const std::string& name = {});

class ConstantReader {
 public:
  enum class Elements { shared, copied };

  ConstantReader(Bytes weights, Elements elements) : weights_(std::move(weights)), elements_(elements) {}
  /// The name and the tensor. One that is read again is not copied again.
  std::pair<std::string, Tensor> read(std::string_view message);

 private:
  void check_bools(std::string_view bytes);
  Tensor unpack(std::string_view bytes, std::span<const std::int64_t> shape, DType dtype);

  Bytes weights_;
  Elements elements_;
  std::map<std::string_view, Tensor> copies_;
  std::map<const char*, std::size_t> checked_bools_;
  std::size_t checked_bytes_ = 0;
  std::map<std::tuple<const char*, std::int64_t, DType>, Tensor> unpacked_;
  std::size_t unpacked_bytes_ = 0;
};

std::string write_attribute(const std::string& name, const Attribute& attribute, runtime::Section& weights,
                            FunctionRef<std::string(const Graph&)> write_graph);

/// Adds it to `attributes`.
void read_attribute(std::string_view message, ConstantReader& constants,
                    FunctionRef<Graph(std::string_view)> read_graph, Attributes& attributes);

}  // namespace tensorkiln::kiln
