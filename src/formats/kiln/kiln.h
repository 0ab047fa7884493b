// Graphs in .kiln files. docs/kiln-format.md describes them.
#pragma once

#include <filesystem>

#include "lower/inference.h"
#include "os/mapped_files.h"
#include "runtime/container.h"

namespace tensorkiln::kiln {

/// The manifest, which is the `Graph` message of proto/kiln.proto, and then the weights. An operator that a
/// user wrote as an expression is written as that expression.
std::vector<runtime::Section> graph_sections(const graph::Graph& graph, const graph::ValueDescs& descs);
/// The constants point into the sections. Nothing in those is trusted: whatever is wrong is an Error.
graph::Graph graph_in(const runtime::Sections& sections);

/// Replaces the file in one step: after any failure, what was at `path` is still whole.
void save_graph(const graph::Graph& graph, const graph::ValueDescs& descs, const std::filesystem::path& path);

/// The graph's constants point into the mapped file, and keep it open. Its ports are described as they were
/// when it was saved.
graph::Graph load_graph(const std::filesystem::path& path);

/// Whether a model's file is meant to be a .kiln file, rather than ONNX. Only its name says so: a .kiln file
/// is trusted, and whoever wrote the bytes must not be the one to decide that.
bool is_kiln(const std::filesystem::path& path);

/// `subject` names the bytes in errors, as in "'model.kiln'".
graph::Graph load_graph(const Bytes& file, const std::string& subject);

}  // namespace tensorkiln::kiln
