#include "inspect/digraph.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace tensorkiln::graph {
namespace {

/// Graphviz refuses a string of more than 16 KiB. A line may grow to five times its bytes.
constexpr std::size_t longest_line = 256, longest_label = 14'000;

/// Whether a terminal might act on the character: C0, DEL or C1.
bool is_control(std::string_view character) {
  return character < " " || character == "\x7F" || (character >= "\xC2\x80" && character < "\xC2\xA0");
}

/// Text for a quoted string, in which Graphviz reads backslash escapes and HTML entities.
std::string escaped(std::string_view text) {
  std::string result;
  std::size_t at = 0;
  while (at < std::min(text.size(), longest_line)) {
    const std::string_view character = text.substr(at, character_length(text.substr(at)));
    if (character.empty() || is_control(character)) {
      result += fmt::format("\\\\x{:02x}", static_cast<unsigned char>(text[at++]));
      continue;
    }
    if (character == "\"" || character == "\\") result += '\\';
    result += character == "&" ? "&amp;" : character;
    at += character.size();
  }
  return at < text.size() ? result + "..." : result;
}

std::string label_of(const Digraph::Label& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (&line != lines.data()) text += "\\n";
    if (text.size() > longest_label) {
      text += "...";
      break;
    }
    text += escaped(line);
  }
  return "label=\"" + text + '"';
}

}  // namespace

Digraph::Digraph(std::string_view name)
    : text_(fmt::format("digraph \"{}\" {{\n  node [shape=box];\n", escaped(name))) {}

std::size_t Digraph::add_node(std::string_view style, const Label& label) {
  text_ += fmt::format("  n{} [{}, {}];\n", nodes_, style, label_of(label));
  return nodes_++;
}

void Digraph::add_edge(std::size_t from, std::size_t to, const Label& label) {
  edges_ += fmt::format("  n{} -> n{} [{}];\n", from, to, label_of(label));
}

void Digraph::open_frame(const Label& label) {
  text_ += fmt::format("  subgraph cluster{} {{\n  {};\n", frames_++, label_of(label));
}

void Digraph::close_frame() { text_ += "  }\n"; }

std::string Digraph::finish() { return std::move(text_) + edges_ + "}\n"; }

}  // namespace tensorkiln::graph
