#include "devices/staging.h"

#include <algorithm>
#include <optional>

#include "base/function_ref.h"
#include "os/cancellation.h"
#include "tensor/tensor_impl.h"

namespace tensorkiln::drivers {
namespace {

struct Pool {
  std::int64_t block_bytes;
  std::size_t most_blocks;
};

/// Many small blocks, so that scalars queued behind a long kernel do not make their caller wait. A large one
/// takes PCIe 4 about 0.2 ms, beside which queueing it costs nothing.
constexpr std::array<Pool, 2> pools = {{{std::int64_t{64} << 10, 64}, {std::int64_t{4} << 20, 6}}};

/// Part of an array on the host.
struct Piece {
  std::vector<std::int64_t> shape;
  StridedArray array;
  std::int64_t count;

  /// The same elements, adjacent at `data`. The result refers to `strides`.
  StridedArray packed(std::byte* data, DType dtype, AxisArray& strides) const {
    return {data, contiguous_strides(shape, strides).data(), dtype};
  }
};

/// Cuts an array into pieces of at most `most` elements, and visits them in row-major order.
void for_each_piece(std::span<const std::int64_t> shape, const StridedArray& array, std::int64_t most,
                    FunctionRef<void(const Piece&)> visit) {
  const std::int64_t count = checked_numel(shape, array.dtype);
  if (count == 0) return;
  if (count <= most) return visit({{shape.begin(), shape.end()}, array, count});
  const std::int64_t row = count / shape[0], rows = std::max<std::int64_t>(most / row, 1);
  for (std::int64_t first = 0; first < shape[0]; first += rows) {
    std::byte* const data = array.data + first * array.strides[0] * itemsize(array.dtype);
    if (row > most) {
      for_each_piece(shape.subspan(1), {data, array.strides + 1, array.dtype}, most, visit);
      continue;
    }
    Piece piece{{shape.begin(), shape.end()}, {data, array.strides, array.dtype}, 0};
    piece.shape[0] = std::min(rows, shape[0] - first);
    piece.count = piece.shape[0] * row;
    visit(piece);
  }
}

std::int64_t most_elements(DType dtype) { return pools.back().block_bytes / itemsize(dtype); }

}  // namespace

/// A block that goes back to its pool, after an error too.
class Staging::Lease {
 public:
  Lease(Staging& owner, std::int64_t bytes) : Lease(owner, owner.take(bytes)) {
    if (block_.in_use) wait();
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { owner_.give(std::move(block_)); }

  std::byte* data() const { return block_.memory.get(); }
  /// Says that all that is now queued may use the block.
  void mark() { block_.in_use = owner_.driver_.mark(); }
  /// If it is cancelled, the block stays marked.
  void wait() {
    poll_until([&] { return block_.in_use->is_done(); });
    std::exchange(block_.in_use, nullptr)->wait();
  }

 private:
  Lease(Staging& owner, Block block) : owner_(owner), block_(std::move(block)) {}

  Staging& owner_;
  Block block_;
};

Staging::Block Staging::take(std::int64_t bytes) {
  const std::size_t pool = bytes <= pools[0].block_bytes ? 0 : 1;
  std::deque<Block>& idle = idle_[pool];
  std::unique_lock lock(mutex_);
  const auto is_ready = [](const Block& block) { return !block.in_use || block.in_use->is_done(); };
  if (idle.empty() || (idle.size() < pools[pool].most_blocks && !is_ready(idle.front()))) {
    lock.unlock();
    return {driver_.allocate_pinned(pools[pool].block_bytes), pool, nullptr};
  }
  Block block = std::move(idle.front());
  idle.pop_front();
  return block;
}

void Staging::give(Block block) {
  const std::lock_guard lock(mutex_);
  std::deque<Block>& idle = idle_[block.pool];
  idle.insert(block.in_use ? idle.end() : idle.begin(), std::move(block));
}

void Staging::empty_cache() {
  std::unique_lock lock(mutex_);
  const auto dropped = std::exchange(idle_, {});
  lock.unlock();
  const CancellationScope cannot_be_cancelled;  // The device may be using the blocks.
  if (!dropped[0].empty() || !dropped[1].empty()) driver_.finish();
}

void Staging::send(std::span<const std::int64_t> shape, std::byte* target, DType dtype,
                   const StridedArray& source) {
  for_each_piece(shape, source, most_elements(dtype), [&](const Piece& piece) {
    const std::int64_t bytes = piece.count * itemsize(dtype);
    Lease block(*this, bytes);
    AxisArray strides;
    strided_copy(piece.shape, piece.packed(block.data(), dtype, strides), piece.array);
    driver_.upload(target, block.data(), bytes);
    block.mark();
    target += bytes;
  });
}

void Staging::receive(std::span<const std::int64_t> shape, const StridedArray& target,
                      const std::byte* source, DType dtype) {
  struct Arriving {
    Piece piece;
    std::optional<Lease> block;
  };
  const auto unpack = [&](Arriving& arriving) {
    if (!arriving.block) return;
    arriving.block->wait();
    AxisArray strides;
    strided_copy(arriving.piece.shape, arriving.piece.array,
                 arriving.piece.packed(arriving.block->data(), dtype, strides));
    arriving.block.reset();
  };
  std::array<Arriving, 2> in_flight{};
  std::size_t next = 0;
  for_each_piece(shape, target, most_elements(dtype), [&](const Piece& piece) {
    const std::int64_t bytes = piece.count * itemsize(dtype);
    in_flight[next].piece = piece;
    Lease& block = in_flight[next].block.emplace(*this, bytes);
    driver_.download(block.data(), source, bytes);
    block.mark();
    source += bytes;
    next = 1 - next;
    unpack(in_flight[next]);
  });
  unpack(in_flight[1 - next]);
}

}  // namespace tensorkiln::drivers
