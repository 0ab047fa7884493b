#include <algorithm>
#include <array>
#include <unordered_map>

#include "expr/build.h"
#include "expr/complex.h"
#include "expr/compute.h"
#include "expr/traverse.h"
#include "passes/passes.h"

namespace tensorkiln::passes {
namespace {

// Interleaved, a complex64 is one uint64, whose halves come apart in vector registers. A complex128 is two
// float64s on an axis of their own.

DType interleaved_dtype(DType dtype) { return dtype == DType::complex64 ? DType::uint64 : DType::float64; }

Shape interleaved_shape(const expr::Tensor& z) {
  Shape shape = z.shape();
  if (z.dtype() == DType::complex128) shape.emplace_back(2);
  return shape;
}

/// The memory of a complex tensor, as a real one.
expr::Tensor interleaved_view(const expr::Tensor& z) {
  const DType dtype = interleaved_dtype(z.dtype());
  const Shape shape = interleaved_shape(z);
  if (!z->is_data())
    return expr::make_tensor({.name = z->name,
                              .dtype = dtype,
                              .shape = shape,
                              .is_constant = z->is_constant,
                              .kind = expr::TensorNode::View{z}});
  std::vector<std::int64_t> sizes;
  for (const Dim& size : shape) sizes.push_back(size.value());
  return expr::constant(from_blob(const_cast<void*>(z->data().raw_data()), sizes, dtype, [z](void*) {}),
                        z->name);
}

PrimExpr read_part(const expr::Tensor& interleaved, expr::Indices indices, int part) {
  if (interleaved.dtype() == DType::uint64) {
    const PrimExpr both = interleaved(indices);
    return expr::bitcast(DType::float32, expr::cast(DType::uint32, part == 0 ? both : both >> 32));
  }
  indices.emplace_back(part);
  return interleaved(indices);
}

class Splitter {
 public:
  std::vector<Stage> stages;

  void add(Stage stage) {
    stage.body = without_complex_reads(stage.body, stage);
    if (!is_complex(stage.tensor.dtype())) return stages.push_back(std::move(stage));
    add_planes(stage.tensor, stage, [&](const expr::Indices& i, int part) {
      const PrimExpr z = expr::substitute(stage.body, stage.axes, Exprs(i.begin(), i.end()));
      return part == 0 ? expr::real_part(z) : expr::imag_part(z);
    });
    if (stage.result >= 0) add_interleaved(stage);
  }

 private:
  using Planes = std::array<expr::Tensor, 2>;

  expr::Tensor add_stage(const Stage& owner, std::string name, const Shape& shape,
                         FunctionRef<PrimExpr(const expr::Indices&)> element, int result = -1) {
    const expr::Tensor formula = expr::compute(shape, element);
    return stages.emplace_back(derive_stage(owner, std::move(name), formula->axes(), formula->body(), result))
        .tensor;
  }

  void add_planes(const expr::Tensor& z, const Stage& owner,
                  FunctionRef<PrimExpr(const expr::Indices&, int part)> element) {
    for (const int part : {0, 1}) {
      planes_[z.get()][part] = add_stage(owner, z->name + (part == 0 ? ".real" : ".imag"), z.shape(),
                                         [&](const expr::Indices& i) { return element(i, part); });
    }
    sources_.push_back(z);
  }

  void add_interleaved(const Stage& stage) {
    const expr::Tensor &re = planes_[stage.tensor.get()][0], &im = planes_[stage.tensor.get()][1];
    const auto element = [&](const expr::Indices& i) {
      const auto outer = std::span(i).first(re.shape().size());
      if (re.dtype() == DType::float64) return expr::select(expr::eq(i.back(), 0), re(outer), im(outer));
      const auto bits = [&](const expr::Tensor& plane) {
        return expr::cast(DType::uint64, expr::bitcast(DType::uint32, plane(outer)));
      };
      return bits(re) | bits(im) << 32;
    };
    add_stage(stage, stage.tensor->name, interleaved_shape(stage.tensor), element, stage.result);
  }

  PrimExpr without_complex_reads(const PrimExpr& body, const Stage& reader) {
    return expr::rewrite(body, [&](const PrimExpr& e) {
      if (e.op() != Op::read || !is_complex(e.dtype())) return e;
      // Planes that are copied from memory serve only the block that copies them.
      const auto copied = copied_in_.find(e->tensor.get());
      if (!planes_.contains(e->tensor.get()) ||
          (copied != copied_in_.end() && copied->second != reader.block)) {
        if (!e->tensor->is_constant) copied_in_[e->tensor.get()] = reader.block;
        const expr::Tensor memory = interleaved_view(e->tensor);
        add_planes(e->tensor, reader,
                   [&](const expr::Indices& i, int part) { return read_part(memory, i, part); });
      }
      const Planes& planes = planes_[e->tensor.get()];
      return expr::make_complex(expr::make_read(planes[0], e->args), expr::make_read(planes[1], e->args));
    });
  }

  std::unordered_map<const expr::TensorNode*, Planes> planes_;
  std::unordered_map<const expr::TensorNode*, int> copied_in_;
  std::vector<expr::Tensor> sources_;  ///< Keeps the keys alive.
};

}  // namespace

void split_complex(Module& module, const Target&) {
  const auto involves_complex = [](const Stage& stage) {
    return is_complex(stage.tensor.dtype()) ||
           std::ranges::any_of(expr::reads_of(stage.body), is_complex, &PrimExpr::dtype);
  };
  if (std::ranges::none_of(module.stages, involves_complex)) return;
  Splitter splitter;
  for (Stage& stage : module.stages) splitter.add(std::move(stage));
  module.stages = std::move(splitter.stages);
  remove_dead_stages(module);
}

}  // namespace tensorkiln::passes
