#pragma once

#include <vector>

#include "engine/runner.h"
#include "layers/inventory.h"
#include "ops/device.h"

namespace krait {

// The pages and slots of a runner, on its device.
class DeviceMemory : public Runner {
 public:
  void copy_page(int32_t from, int32_t to) final;
  void save_snapshot(int slot, std::span<const int32_t> pages) final;
  void restore_snapshot(std::span<const int32_t> pages, int slot) final;
  void read_page(int32_t page, std::span<std::byte> out) final { device_->read(pages_[page], out); }
  void write_page(std::span<const std::byte> bytes, int32_t page) final {
    device_->write(bytes, pages_[page]);
  }
  void read_slot(int slot, std::span<std::byte> out) final { device_->read(slots_[slot], out); }
  void write_slot(std::span<const std::byte> bytes, int slot) final { device_->write(bytes, slots_[slot]); }

 protected:
  void allocate(Device& device, const RunnerLimits& limits);
  // From now on a snapshot is these parts of a slot in their int8 form.
  void use_int8_snapshots(std::vector<const SlotPool*> pools);

  Strided pages() const { return pages_; }
  Strided slots() const { return slots_; }

 private:
  void convert(int slot, bool to_int8);
  void carry(int slot, std::span<const int32_t> pages, bool to_pages);

  Device* device_ = nullptr;
  Strided pages_;
  Strided slots_;
  std::vector<const SlotPool*> int8_pools_;
  std::span<std::byte> int8_slot_;  // on the device
  std::vector<ByteCopy> copies_;
};

}  // namespace krait
