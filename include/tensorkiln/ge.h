// The names of Huawei's Graph Engine, over the graph API, so that graph-building code written for it runs
// here. Nothing in it throws. docs/graphs.md says what is covered.
#pragma once

#include "tensorkiln/ge/graph.h"
#include "tensorkiln/ge/operator.h"
#include "tensorkiln/ge/ops.h"
#include "tensorkiln/ge/reg_op.h"
#include "tensorkiln/ge/session.h"
#include "tensorkiln/ge/tensor.h"
#include "tensorkiln/ge/types.h"
