#include "runtime/saved_program.h"

#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "base/protobuf.h"
#include "runtime/executor.h"

namespace tensorkiln::runtime {

std::string write_notes(const ProgramNotes& notes) {
  std::string message;
  protozero::pbf_writer out(message);
  out.add_string(1, notes.release);
  out.add_string(2, notes.target);
  out.add_string(3, notes.needs);
  out.add_string(4, notes.device);
  for (const std::string& pass : notes.disable) out.add_string(5, pass);
  for (const std::string& input : notes.unused_inputs) out.add_string(6, input);
  out.add_bool(7, notes.names_are_hints);
  return message;
}

ProgramNotes read_notes(std::string_view message) {
  ProgramNotes notes;
  try {
    for (Fields fields(message); fields.next();) {
      switch (fields.tag()) {
        case 1: notes.release = fields.bytes(); break;
        case 2: notes.target = fields.bytes(); break;
        case 3: notes.needs = fields.bytes(); break;
        case 4: notes.device = fields.bytes(); break;
        case 5: notes.disable.emplace_back(fields.bytes()); break;
        case 6: notes.unused_inputs.emplace_back(fields.bytes()); break;
        case 7: notes.names_are_hints = fields.integer() != 0; break;
        default: break;
      }
    }
  } catch (const protozero::exception&) {
    fail(ErrorKind::value, "its section 'program' is not a well-formed protobuf message");
  }
  return notes;
}

Plan take_plan(SavedCode& code, int threads) {
  Plan plan = std::move(code.plan);
  // First, since each is in memory twice while it is copied.
  for (Tensor& constant : plan.constants) {
    if (!constant.defined()) continue;
    const Tensor stored = std::exchange(constant, constant.clone());
    release_mapped_pages(stored.raw_data(), stored.nbytes());
  }
  for (Plan::Input& input : plan.inputs) {
    if (input.default_value.defined()) input.default_value = input.default_value.clone();
  }
  std::vector<Tensor> packed;
  if (!code.packing.outputs.empty()) packed = Executor(std::move(code.packing), threads).run({});
  for (std::size_t i = 0; i < plan.constants.size(); ++i) {
    if (plan.constants[i].defined()) continue;
    if (i >= code.packed.size() || static_cast<std::size_t>(code.packed[i]) >= packed.size())
      fail(ErrorKind::value, "its code reads a constant that it does not have");
    plan.constants[i] = packed[code.packed[i]];
  }
  return plan;
}

}  // namespace tensorkiln::runtime
