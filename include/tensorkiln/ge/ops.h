// The operators in `ge::op`, with Graph Engine's ports, attributes and defaults.
#pragma once

#include "tensorkiln/ge/reg_op.h"

// The library defines this to put each operator in the factory, once.
#ifndef TENSORKILN_GE_END
#define TENSORKILN_GE_END(type) \
  end();                        \
  }
#endif

namespace tensorkiln::ge::op {
namespace built_in {

// clang-format off
TENSORKILN_GE_CLASS(Data).INPUT(x).OUTPUT(y).ATTR(index, Int, 0).TENSORKILN_GE_END(Data);
TENSORKILN_GE_CLASS(Const).OUTPUT(y).ATTR(value, Tensor, Tensor()).TENSORKILN_GE_END(Const);

// Elementwise, with NumPy's broadcasting.

TENSORKILN_GE_CLASS(Add).INPUT(x1).INPUT(x2).OUTPUT(y).TENSORKILN_GE_END(Add);
TENSORKILN_GE_CLASS(Sub).INPUT(x1).INPUT(x2).OUTPUT(y).TENSORKILN_GE_END(Sub);
TENSORKILN_GE_CLASS(Mul).INPUT(x1).INPUT(x2).OUTPUT(y).TENSORKILN_GE_END(Mul);
TENSORKILN_GE_CLASS(RealDiv).INPUT(x1).INPUT(x2).OUTPUT(y).TENSORKILN_GE_END(RealDiv);
TENSORKILN_GE_CLASS(Relu).INPUT(x).OUTPUT(y).TENSORKILN_GE_END(Relu);
TENSORKILN_GE_CLASS(Relu6).INPUT(x).OUTPUT(y).TENSORKILN_GE_END(Relu6);
TENSORKILN_GE_CLASS(Sigmoid).INPUT(x).OUTPUT(y).TENSORKILN_GE_END(Sigmoid);
TENSORKILN_GE_CLASS(Tanh).INPUT(x).OUTPUT(y).TENSORKILN_GE_END(Tanh);
TENSORKILN_GE_CLASS(Cast).INPUT(x).OUTPUT(y).REQUIRED_ATTR(dst_type, Int).TENSORKILN_GE_END(Cast);
TENSORKILN_GE_CLASS(BiasAdd).INPUT(x).INPUT(bias).OUTPUT(y).ATTR(data_format, String, "NHWC")
    .TENSORKILN_GE_END(BiasAdd);

// Products.

TENSORKILN_GE_CLASS(MatMul).INPUT(x1).INPUT(x2).OPTIONAL_INPUT(bias).OUTPUT(y)
    .ATTR(transpose_x1, Bool, false).ATTR(transpose_x2, Bool, false).TENSORKILN_GE_END(MatMul);
TENSORKILN_GE_CLASS(MatMulV2).INPUT(x1).INPUT(x2).OPTIONAL_INPUT(bias).OPTIONAL_INPUT(offset_w).OUTPUT(y)
    .ATTR(transpose_x1, Bool, false).ATTR(transpose_x2, Bool, false).ATTR(offset_x, Int, 0)
    .TENSORKILN_GE_END(MatMulV2);
TENSORKILN_GE_CLASS(BatchMatMul).INPUT(x1).INPUT(x2).OUTPUT(y).ATTR(adj_x1, Bool, false)
    .ATTR(adj_x2, Bool, false).TENSORKILN_GE_END(BatchMatMul);

// Windows. `ksize`, `strides` and `dilations` have an entry for each axis; `pads` is top, bottom, left, right.

TENSORKILN_GE_CLASS(Conv2D).INPUT(x).INPUT(filter).OPTIONAL_INPUT(bias).OPTIONAL_INPUT(offset_w).OUTPUT(y)
    .REQUIRED_ATTR(strides, ListInt).REQUIRED_ATTR(pads, ListInt).ATTR(dilations, ListInt, {1, 1, 1, 1})
    .ATTR(groups, Int, 1).ATTR(data_format, String, "NHWC").ATTR(offset_x, Int, 0)
    .TENSORKILN_GE_END(Conv2D);
TENSORKILN_GE_CLASS(MaxPool).INPUT(x).OUTPUT(y).REQUIRED_ATTR(ksize, ListInt)
    .REQUIRED_ATTR(strides, ListInt).REQUIRED_ATTR(padding, String).ATTR(data_format, String, "NHWC")
    .TENSORKILN_GE_END(MaxPool);
TENSORKILN_GE_CLASS(AvgPool).INPUT(x).OUTPUT(y).REQUIRED_ATTR(ksize, ListInt)
    .REQUIRED_ATTR(strides, ListInt).REQUIRED_ATTR(padding, String).ATTR(data_format, String, "NHWC")
    .TENSORKILN_GE_END(AvgPool);
TENSORKILN_GE_CLASS(MaxPoolV3).INPUT(x).OUTPUT(y).REQUIRED_ATTR(ksize, ListInt)
    .REQUIRED_ATTR(strides, ListInt).ATTR(padding_mode, String, "CALCULATED")
    .ATTR(pads, ListInt, {0, 0, 0, 0}).ATTR(data_format, String, "NCHW").ATTR(global_pooling, Bool, false)
    .ATTR(ceil_mode, Bool, false).TENSORKILN_GE_END(MaxPoolV3);

// Reductions.

TENSORKILN_GE_CLASS(ReduceMeanD).INPUT(x).OUTPUT(y).REQUIRED_ATTR(axes, ListInt)
    .ATTR(keep_dims, Bool, false).TENSORKILN_GE_END(ReduceMeanD);
TENSORKILN_GE_CLASS(SoftmaxV2).INPUT(x).OUTPUT(y).ATTR(axes, ListInt, {-1}).TENSORKILN_GE_END(SoftmaxV2);

// Rearrangements.

TENSORKILN_GE_CLASS(Flatten).INPUT(x).OUTPUT(y).ATTR(axis, Int, 1).TENSORKILN_GE_END(Flatten);
TENSORKILN_GE_CLASS(Reshape).INPUT(x).INPUT(shape).OUTPUT(y).ATTR(axis, Int, 0).ATTR(num_axes, Int, -1)
    .TENSORKILN_GE_END(Reshape);
TENSORKILN_GE_CLASS(TransposeD).INPUT(x).OUTPUT(y).REQUIRED_ATTR(perm, ListInt)
    .TENSORKILN_GE_END(TransposeD);
TENSORKILN_GE_CLASS(ConcatD).DYNAMIC_INPUT(x).OUTPUT(y).REQUIRED_ATTR(concat_dim, Int).ATTR(N, Int, 1)
    .TENSORKILN_GE_END(ConcatD);
TENSORKILN_GE_CLASS(SplitD).INPUT(x).DYNAMIC_OUTPUT(y).REQUIRED_ATTR(split_dim, Int)
    .REQUIRED_ATTR(num_split, Int).TENSORKILN_GE_END(SplitD);
TENSORKILN_GE_CLASS(TransData).INPUT(src).OUTPUT(dst).REQUIRED_ATTR(src_format, String)
    .REQUIRED_ATTR(dst_format, String).TENSORKILN_GE_END(TransData);
// clang-format on

}  // namespace built_in

// Not an inline namespace, so that a REG_OP of the same name hides one of these instead of clashing with it.
using namespace built_in;

}  // namespace tensorkiln::ge::op
