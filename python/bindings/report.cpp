// The data behind Program.explain, as dicts and lists. It is private, for the tests.
#include "runtime/report.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "program_bindings.h"
#include "runtime/program_state.h"

namespace tensorkiln::python {
namespace {

using namespace nb::literals;
using runtime::Report;
using Kind = Report::Step::Kind;

template <typename... Fields>
nb::object record(Fields&&... fields) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<Fields>(fields)...);
}

nb::list list_of(const auto& items, const auto& convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::object size_of(const Dim& size) {
  return size.is_constant() ? nb::int_(size.value()) : text_of(size.str());
}

nb::object tensor_record(const TensorDesc& desc) {
  return record("name"_a = text_of(desc.name), "dtype"_a = dtype_name(desc.dtype),
                "shape"_a = list_of(desc.shape, size_of));
}

nb::object template_record(const TemplateUse& use) {
  return record("name"_a = template_texts[static_cast<int>(use.kind)].name, "tile"_a = use.tile,
                "detail"_a = use.detail, "stages"_a = use.stages);
}

/// It has only the fields of its own kind.
nb::object step_record(const Report::Step& step) {
  const auto of_kind = [&](const char* kind, auto&&... fields) {
    return record("kind"_a = kind, "outputs"_a = list_of(step.outputs, tensor_record),
                  "origins"_a = list_of(step.origins, text_of), std::move(fields)...);
  };
  const KernelSummary& summary = step.summary;
  switch (step.kind) {
    case Kind::launch:
      return of_kind(
          "launch", "kernel"_a = step.kernel, "templates"_a = list_of(summary.templates, template_record),
          "declined"_a = summary.declined, "registers"_a = summary.registers,
          "spilled_bytes"_a = summary.spilled_bytes, "stack_bytes"_a = summary.stack_bytes,
          "why_not_fused"_a = text_of(step.why_not_fused), "flushes_subnormals"_a = step.flushes_subnormals);
    case Kind::host_call:
      return of_kind("host_call", "name"_a = text_of(step.name), "copies_to_cpu"_a = step.copies_to_cpu);
    case Kind::branch:
      return of_kind("branch", "body"_a = list_of(step.body, step_record),
                     "else_body"_a = list_of(step.else_body, step_record));
    case Kind::loop: return of_kind("loop", "body"_a = list_of(step.body, step_record));
    case Kind::update: break;
  }
  return of_kind("update", "input"_a = step.input, "output"_a = step.output, "axis"_a = step.axis,
                 "overwrites"_a = step.overwrites);
}

nb::object plan_record(const Report& report) {
  return record("deferred_because"_a = text_of(report.deferred_because), "target"_a = text_of(report.target),
                "launches"_a = report.launches, "kernels"_a = report.kernels,
                "code_bytes"_a = report.code_bytes, "weight_bytes"_a = report.weight_bytes,
                "arena_bytes"_a = size_of(report.arena_bytes),
                "steps"_a = list_of(report.steps, step_record));
}

nb::object variant_record(const runtime::VariantsReport::Variant& variant) {
  return record("separates_dims"_a = variant.separates_dims, "is_general"_a = variant.is_general,
                "key"_a = variant.key, "report"_a = plan_record(variant.report));
}

nb::object program_record(const Program& program) {
  const auto [main, variants] = detail::report_of(program);
  nb::object result = plan_record(main);
  result["variants"] = !variants ? nb::none()
                                 : record("compiled"_a = variants->compiled,
                                          "kept"_a = list_of(variants->kept, variant_record));
  return result;
}

nb::object report_for_cuda(const nb::bytes& model, int architecture, const nb::kwargs& given) {
  const CompileOptions options = as_options(given);
  const std::span bytes(model.c_str(), model.size());
  return plan_record(
      without_gil([&] { return program::report_for_cuda(std::as_bytes(bytes), options, architecture); }));
}

}  // namespace

nb::list to_python(const std::vector<KernelProfile>& kernels) {
  const nb::object record = nb::module_::import_("tensorkiln._profile").attr("KernelProfile");
  return to_list(kernels, [&](const KernelProfile& kernel) {
    const nb::list spans =
        to_list(kernel.spans, [](const auto& span) { return nb::make_tuple(span.first, span.second); });
    return record(text_of(kernel.name), to_list(kernel.nodes, text_of), kernel.calls, kernel.seconds,
                  kernel.flops, kernel.integer_ops, kernel.bytes, spans);
  });
}

void bind_reports(nb::module_& m) {
  m.def("_report", program_record, "program"_a);
  m.def(
      "_updates", [](const Program& program) { return to_dict(detail::updates_of(program), text_of); },
      "program"_a);
  m.def("_report_for_cuda", report_for_cuda, "model"_a, "architecture"_a, "options"_a);
  m.def("_template_names",
        [] { return list_of(template_texts, [](const auto& text) { return text.name; }); });
}

}  // namespace tensorkiln::python
