#include "program/weight_store.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/weights.h"
#include "tensor/format.h"
#include "tensor/packed_elements.h"
#include "tensor/storage.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::program {
namespace {

using runtime::PackedPart;

Tensor with_same_format(const Tensor& like, const Tensor& tensor) {
  return impl_of(like).formatted ? with_format_of(like.desc(), tensor) : tensor;
}

}  // namespace

void replace_tensors(graph::Graph& graph, FunctionRef<Tensor(const Tensor&)> replace) {
  using GraphPtr = std::shared_ptr<const graph::Graph>;
  for (auto& [name, tensor] : graph.constants) tensor = replace(tensor);
  for (graph::Input& input : graph.inputs) {
    if (input.default_value.defined()) input.default_value = replace(input.default_value);
  }
  for (graph::Operator& op : graph.operators) {
    for (auto& [name, attribute] : op.attributes) {
      if (const Tensor* tensor = attribute.get_if<Tensor>()) {
        attribute = replace(*tensor);
      } else if (const GraphPtr* body = attribute.get_if<GraphPtr>()) {
        graph::Graph copy = **body;
        replace_tensors(copy, replace);
        attribute = std::make_shared<const graph::Graph>(std::move(copy));
      }
    }
  }
}

WeightStore::WeightStore(graph::Graph graph, std::vector<WeightId> ids, const runtime::Plan& plan,
                         runtime::WeightPacking packing)
    : graph_(std::move(graph)), ids_(std::move(ids)), packing_(std::move(packing)) {
  for (const WeightId id : ids_) parts_[id];
  unread_ = {ids_.begin(), ids_.end()};
  add(plan, packing_);

  std::unordered_map<const TensorImpl*, Tensor> default_values;
  for (std::size_t port = 0; port < std::min(plan.inputs.size(), graph_.inputs.size()); ++port) {
    if (const Tensor& declared = graph_.inputs[port].default_value; declared.defined())
      default_values.emplace(&impl_of(declared), plan.inputs[port].default_value);
  }
  std::size_t position = 0;
  replace_tensors(graph_, [&](const Tensor& tensor) {
    if (position == ids_.size()) fail(ErrorKind::value, "its code was not compiled from its graph");
    const WeightId id = ids_[position++];
    if (const auto in_plan = default_values.find(&impl_of(tensor)); in_plan != default_values.end()) {
      forms_.emplace(id, in_plan->second);
      unread_.erase(id);
    }
    if (parts_[id].empty() && !forms_.contains(id)) forms_[id] = detached(tensor);
    return with_same_format(tensor, ones({}, tensor.dtype()).broadcast_to(tensor.shape()));
  });

  // The other sources are constants that lowering made, or that a custom operator's formula holds.
  for (std::size_t i = 0; i < packing_.source_ids.size(); ++i) {
    Tensor& source = packing_.plan.constants.at(i);
    if (parts_.contains(packing_.source_ids[i])) {
      source = {};
    } else if (impl_of(source).storage->is_shared()) {
      source = detached(source);
    }
  }
}

std::int64_t WeightStore::add(const runtime::Plan& plan, const runtime::WeightPacking& packing) {
  const std::scoped_lock lock(mutex_);
  std::int64_t growth = 0;
  for (std::size_t i = 0; i < packing.ids.size(); ++i) {
    const WeightId id = packing.ids[i];
    const Tensor& constant = plan.constants.at(i);
    // Lowering reads small weights, which should not have to come back from a device.
    const bool stays_on_cpu = parts_.contains(id) && !constant.device().is_cpu() &&
                              constant.nbytes() < compiler::least_bytes_to_unpack;
    if (id == 0 || stays_on_cpu) continue;
    growth += forms_.contains(id) ? 0 : constant.nbytes();
    forms_[id] = constant;
    unread_.erase(id);
  }
  for (const PackedPart& part : packing.parts) {
    if (unread_.contains(part.weight))
      parts_[part.weight].push_back({part, plan.constants.at(part.constant)});
  }
  for (const PackedPart& part : packing.parts) {
    if (unread_.erase(part.weight) == 0) continue;
    if (const auto plain = forms_.extract(part.weight)) growth -= plain.mapped().nbytes();
  }
  return growth;
}

void WeightStore::trim() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(forms_, [&](const auto& form) {
    const auto parts = parts_.find(form.first);
    return impl_of(form.second).references == 1 && (parts == parts_.end() || !parts->second.empty());
  });
}

Tensor WeightStore::restore(WeightId id, const Tensor& like) const {
  if (const auto found = forms_.find(id); found != forms_.end()) {
    const Tensor& plain = found->second;
    if (plain.device().is_cpu() && plain.dtype() == like.dtype()) return plain.reshape(like.shape());
    return deferred(like.shape(), like.dtype(), plain, [plain](std::byte* weight) {
      from_blob(static_cast<void*>(weight), plain.shape(), plain.dtype()).copy_from(plain);
    });
  }
  const std::vector<Part>& parts = parts_.at(id);
  return deferred(like.shape(), like.dtype(), parts.front().packed, [parts](std::byte* weight) {
    for (const Part& part : parts) compiler::unpack(part.layout, part.packed.to(Device()), weight);
  });
}

WeightStore::Snapshot WeightStore::snapshot() const {
  Snapshot snapshot{.graph = graph_, .packing = packing_};
  std::unordered_map<WeightId, Tensor> weights;
  const std::scoped_lock lock(mutex_);
  auto next = ids_.begin();
  replace_tensors(snapshot.graph, [&](const Tensor& stand_in) {
    const WeightId id = *next++;
    Tensor& first = weights[id];
    const bool is_known = first.defined() && first.dtype() == stand_in.dtype();
    const Tensor weight = is_known ? first.reshape(stand_in.shape()) : restore(id, stand_in);
    if (!first.defined()) first = weight;
    snapshot.known.ids.emplace(identity_of(weight), id);
    return with_same_format(stand_in, weight);
  });
  snapshot.known.forms = forms_;
  for (const auto& [id, parts] : parts_) {
    if (!parts.empty() && parts.front().layout.panel_width > 1)
      snapshot.known.panel_widths.emplace(identity_of(weights.at(id)), parts.front().layout.panel_width);
  }
  for (std::size_t i = 0; i < packing_.source_ids.size(); ++i) {
    if (Tensor& source = snapshot.packing.plan.constants[i]; !source.defined())
      source = weights.at(packing_.source_ids[i]);
  }
  return snapshot;
}

}  // namespace tensorkiln::program
