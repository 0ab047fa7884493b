// Language models: what `tensorkiln.llm` calls.
#include "tensorkiln/llm.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frontends/llm/checks.h"
#include "program_bindings.h"

namespace tensorkiln::python {
namespace {

using namespace nb::literals;

nb::object to_object(const Metadata& metadata) {
  const auto convert = []<typename T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, std::string>) {
      return text_of(value);
    } else if constexpr (std::is_same_v<T, Metadata::List>) {
      return to_list(value, to_object);
    } else if constexpr (std::is_same_v<T, Metadata::Fields>) {
      return to_dict(value, to_object);
    } else if constexpr (std::is_same_v<T, std::monostate>) {
      return nb::none();
    } else {
      return nb::cast(value);
    }
  };
  return std::visit(convert, metadata.value());
}

llm::Model load(nb::handle source, nb::handle precision, nb::handle threads, bool cache,
                nb::handle progress) {
  const llm::LoadOptions options{.precision = precision.is_none() ? "" : as_string(precision, "precision"),
                                 .threads = threads.is_none() ? 0 : as_clamped_int(threads, "threads"),
                                 .cache = cache,
                                 .progress = as_progress(progress)};
  return without_gil(llm::load, as_path(source), options);
}

double as_real(nb::handle object, const char* what) {
  double value = 0;
  if (!nb::try_cast(object, value))
    fail(ErrorKind::type, "{}: expected a number, got {}", what, class_of(object));
  return value;
}

llm::Generation generate(const llm::Session& session, nb::handle prompt, nb::handle max_tokens,
                         nb::handle temperature, nb::handle top_k, nb::handle top_p, nb::handle seed,
                         nb::handle stop_tokens) {
  llm::GenerationOptions options{.sampling = {.temperature = as_real(temperature, "temperature")},
                                 .stop_tokens = as_integers(stop_tokens, "stop")};
  if (!max_tokens.is_none()) options.max_tokens = as_integer(max_tokens, "max_tokens");
  if (!top_k.is_none()) options.sampling.top_k = as_integer(top_k, "top_k");
  if (!top_p.is_none()) options.sampling.top_p = as_real(top_p, "top_p");
  if (!seed.is_none()) options.sampling.seed = as_integer(seed, "seed");
  return {session, as_integers(prompt, "prompt"), std::move(options)};
}

void bind_session(nb::module_& m) {
  using llm::Session;
  nb::class_<Session>(m, "Session",
                      "A sequence of tokens, with its key-value cache. `Model.session` makes one.")
      .def(
          "feed",
          [](const Session& self, nb::handle given) {
            const std::vector tokens = as_integers(given, "feed");
            return without_gil([&] { return self.feed(tokens); });
          },
          "token_ids"_a.none(), "Appends the tokens, and gives the float32 logits of the next.")
      .def(
          "truncate",
          [](const Session& self, nb::handle length) {
            without_gil(&Session::truncate, self, as_integer(length, "length"));
          },
          "length"_a.none(), "Keeps at most so many of the first tokens.")
      .def(
          "profile",
          [](const Session& self, nb::handle given) {
            const std::vector tokens = as_integers(given, "profile");
            return to_python(without_gil(&Session::profile, self, tokens));
          },
          "token_ids"_a.none(), "Feeds the tokens, and gives a record of each kernel.")
      .def_prop_ro("tokens", [](const Session& self) { return without_gil(&Session::tokens, self); })
      .def("_generate", generate, "prompt"_a.none(), "max_tokens"_a.none(), "temperature"_a.none(),
           "top_k"_a.none(), "top_p"_a.none(), "seed"_a.none(), "stop_tokens"_a.none());
}

}  // namespace

void bind_language_models(nb::module_& m) {
  bind_session(m);
  nb::class_<llm::Generation>(m, "_Generation").def("next", [](llm::Generation& self) {
    return without_gil(&llm::Generation::next, self);
  });
  nb::class_<llm::Model>(m, "_Decoder")
      .def("session", &llm::Model::session)
      .def("explain", [](const llm::Model& self) { return text_of(self.explain()); })
      .def_prop_ro("vocabulary_size", &llm::Model::vocabulary_size)
      .def_prop_ro("context_length", &llm::Model::context_length);
  m.def("_load_decoder", load, "source"_a, "precision"_a.none(), "threads"_a.none(), "cache"_a,
        "progress"_a.none());
  m.def("_check_config", [](nb::handle path) { llm::check_config(as_path(path)); });
  m.def("_gguf_metadata",
        [](nb::handle path) { return to_object(without_gil(llm::gguf_metadata, as_path(path))); });
  m.def("_gguf_metadata_in", [](const nb::bytes& start) {
    const auto metadata = llm::gguf_metadata_in({start.c_str(), start.size()});
    return metadata ? to_object(*metadata) : nb::none();
  });
}

}  // namespace tensorkiln::python
