// The C interface, which loads and runs .kiln files. It is C99, and is in both libtensorkiln_runtime and
// libtensorkiln.
//
// No function throws. Many threads may call any of them at once, on the same program too, until it is freed.
// Text is UTF-8 and ends with a zero.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Tensors are DLPack 1.x's. To define this, include your own dlpack.h, or else <tensorkiln/dlpack.h>.
struct DLManagedTensorVersioned;

/// The values are stable. New ones are appended, so treat any but TK_OK as a failure.
typedef enum tk_status {
  TK_OK = 0,
  TK_ERROR_VALUE = 1,           ///< A null or wrong argument, a wrong shape, or a damaged file
  TK_ERROR_TYPE = 2,            ///< A wrong dtype
  TK_ERROR_INDEX = 3,           ///< An index out of range, in an argument or in the data
  TK_ERROR_OVERFLOW = 4,        ///< A value or a size that does not fit
  TK_ERROR_BUFFER = 5,          ///< A DLPack tensor that cannot be shared
  TK_ERROR_MEMORY = 6,          ///< Out of memory
  TK_ERROR_FILE_NOT_FOUND = 7,  ///< No file at that path
  TK_ERROR_IO = 8,              ///< A file that cannot be read
  TK_ERROR_UNSUPPORTED = 9,     ///< Valid, but beyond this library, such as a file that needs the compiler
  TK_ERROR_RUNTIME = 10,        ///< A failure of a device, an extension or the system
  TK_ERROR_INTERNAL = 11,       ///< A bug in Tensorkiln
  TK_ERROR_CANCELLED = 12       ///< A run whose token was cancelled
} tk_status;

/// Why this thread's last failed call failed, or "". It is valid until the thread's next failure.
const char* tk_last_error(void);

/// A compiled model.
typedef struct tk_program tk_program;

// An options struct starts with its own size, so that later releases can append fields. Zero is the default
// of every other field, and a null pointer stands for all the defaults.

typedef struct tk_load_options {
  size_t size;         ///< sizeof(tk_load_options)
  const char* device;  ///< "cpu", "opencl[:N]" or "cuda[:N]". Null is the device that the file was saved for.
  int32_t threads;     ///< The program's share of the pool. 0 is all of it, and 1 runs on the caller alone.
  int32_t no_cache;    ///< If the file must be compiled again: not 0 keeps the kernels off the disk.
} tk_load_options;

/// Loads a .kiln file, which is to be trusted like a shared library. Once this returns, the file is no longer
/// needed. On failure `*program` is null.
tk_status tk_program_load(const char* path, const tk_load_options* options, tk_program** program);
/// The same for the contents of a file, at any alignment.
tk_status tk_program_load_bytes(const void* bytes, size_t size, const tk_load_options* options,
                                tk_program** program);
/// Takes null too. The results of its runs stay valid.
void tk_program_free(tk_program* program);

/// An input or an output. It belongs to its program, and later releases may append fields.
typedef struct tk_port {
  const char* name;
  const char* dtype;               ///< NumPy's name, such as "float32"
  uint8_t dtype_code, dtype_bits;  ///< The same, as in a DLDataType of one lane
  int32_t ndim;
  const int64_t* shape;  ///< -1 for a size that only a run decides
  const char* const*
      dim_names;  ///< For each such size its name or formula, such as "batch", and otherwise null
} tk_port;

/// The inputs that every run must feed. One that the model gives a default is not counted, but may be fed by
/// name. A null program has none.
size_t tk_program_input_count(const tk_program* program);
size_t tk_program_output_count(const tk_program* program);
/// Null if there is no such port.
const tk_port* tk_program_input(const tk_program* program, size_t index);
const tk_port* tk_program_output(const tk_program* program, size_t index);
/// The value of one of the model file's own keys, which belongs to the program. Null if it has none.
const char* tk_program_metadata(const tk_program* program, const char* key);

/// A port that the model gives strings has int64 codes. This is the string for one, which belongs to the
/// program, or null past the last. Any other string may be given a higher code, which stands for it in that
/// run.
const char* tk_program_string(const tk_program* program, int64_t code);

/// Lets another thread end the runs that were given it, now and later.
typedef struct tk_cancel_token tk_cancel_token;
tk_status tk_cancel_token_create(tk_cancel_token** token);
tk_status tk_cancel_token_cancel(tk_cancel_token* token);
/// Takes null too. No run may still have it.
void tk_cancel_token_free(tk_cancel_token* token);

/// The caller's tensor for a port. It may have any strides. It is only borrowed: its deleter is not called.
typedef struct tk_binding {
  const char* name;  ///< Null is the port whose index is this binding's in its array.
  const struct DLManagedTensorVersioned* tensor;
} tk_binding;

typedef struct tk_run_options {
  size_t size;  ///< sizeof(tk_run_options)
  /// The caller's memory for some of the outputs. Where a size depends on data it is a capacity, and the
  /// result is a view of the filled part. It may not overlap an input, except that an output which appends to
  /// an input may extend it in place.
  const tk_binding* out;
  size_t out_count;
  const tk_cancel_token* cancel;  ///< May be null.
} tk_run_options;

/// Runs the program, and puts a tensor for each of its outputs in `outputs`, in order. The caller owns them,
/// and frees each with `tensor->deleter(tensor)`. On failure all are null.
///
/// `output_count` is the program's, or 0 if the results in `options->out` are all that is wanted.
tk_status tk_program_run(const tk_program* program, const tk_binding* inputs, size_t input_count,
                         const tk_run_options* options, struct DLManagedTensorVersioned** outputs,
                         size_t output_count);

/// Gives back the memory that is kept between runs. The next run takes it again.
tk_status tk_program_release_memory(const tk_program* program);

/// Loads an extension's binary for the rest of the process, and defines its operators. Call it before loading
/// a program that uses them.
tk_status tk_load_extension(const char* path);

/// Sizes the one thread pool, the calling thread included. The default is `TENSORKILN_NUM_THREADS`, or else
/// the number of CPUs that the process may use.
tk_status tk_set_num_threads(int32_t count);
tk_status tk_get_num_threads(int32_t* count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
