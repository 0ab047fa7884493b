// Tensors, expressions, programs and the thread pool, in one include.
#pragma once

#include "tensorkiln/custom_op.h"
#include "tensorkiln/dispatch.h"
#include "tensorkiln/graph.h"
#include "tensorkiln/llm.h"
#include "tensorkiln/ops.h"
#include "tensorkiln/parallel.h"
#include "tensorkiln/program.h"
#include "tensorkiln/te.h"
#include "tensorkiln/tensor.h"
#include "tensorkiln/threads.h"
