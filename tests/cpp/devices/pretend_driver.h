// A driver whose device is the host's memory. It does its work at once, and counts it.
#pragma once

#include <cstring>
#include <map>

#include "devices/driver.h"
#include "support/gate.h"

namespace tensorkiln::drivers {

class PretendDriver final : public Driver {
 public:
  std::int64_t room = INT64_MAX;
  bool can_record = true;

  std::map<std::byte*, std::vector<std::byte>> blocks;
  int allocations = 0, pinned_blocks = 0;
  std::int64_t uploaded = 0, downloaded = 0;
  std::vector<std::string> log;  ///< Of launches and recordings.

  std::byte* allocate(std::int64_t bytes) override {
    if (bytes > room) return nullptr;
    room -= bytes;
    ++allocations;
    std::vector<std::byte> block(bytes);
    std::byte* const data = block.data();
    blocks[data] = std::move(block);
    return data;
  }
  void free(std::byte* block) noexcept override { room += std::ssize(blocks.extract(block).mapped()); }
  PinnedMemory allocate_pinned(std::int64_t bytes) override {
    ++pinned_blocks;
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }

  void upload(std::byte* target, const std::byte* pinned, std::int64_t bytes) override {
    copy(target, pinned, bytes);
    uploaded += bytes;
  }
  void download(std::byte* pinned, const std::byte* source, std::int64_t bytes) override {
    copy(pinned, source, bytes);
    downloaded += bytes;
  }
  void copy(std::byte* target, const std::byte* source, std::int64_t bytes) override {
    std::memcpy(target, source, bytes);
  }
  void fill(std::byte* target, std::byte value, std::int64_t bytes) override {
    std::fill_n(target, bytes, value);
  }
  void launch(const Call& call) override { log.push_back("launch " + std::to_string(call.workgroups)); }

  std::unique_ptr<Event> mark() override {
    auto done = std::make_unique<support::Gate>();
    done->open();
    return done;
  }
  void finish() override {}

  std::unique_ptr<Module> load(const std::string&) override {
    throw Error(ErrorKind::unsupported, "no kernels");
  }
  std::vector<std::chrono::nanoseconds> time(const Batch&) override {
    throw Error(ErrorKind::unsupported, "no clock");
  }

  std::unique_ptr<Recording> record(const Batch&) override {
    struct Logged final : Recording {
      explicit Logged(std::vector<std::string>& to) : log(to) {}
      void update(std::size_t position, const Call&) override {
        log.push_back("update " + std::to_string(position));
      }
      void replay() override { log.emplace_back("replay"); }
      std::vector<std::string>& log;
    };
    log.emplace_back("record");
    return can_record ? std::make_unique<Logged>(log) : nullptr;
  }
};

}  // namespace tensorkiln::drivers
