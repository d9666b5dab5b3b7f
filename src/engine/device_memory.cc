#include "engine/device_memory.h"

#include <array>
#include <utility>

namespace krait {

void DeviceMemory::allocate(Device& device, const RunnerLimits& limits) {
  const MemoryShape& shape = limits.memory;
  device_ = &device;
  pages_ = {device.allocate(shape.page_bytes * shape.pages), shape.page_bytes};
  slots_ = {device.allocate(shape.slot_bytes * limits.slots), shape.slot_bytes};
}

void DeviceMemory::use_int8_snapshots(std::vector<const SlotPool*> pools) {
  int8_pools_ = std::move(pools);
  size_t bytes = 0;
  for (const SlotPool* pool : int8_pools_) bytes += pool->int8_bytes();
  int8_slot_ = {device_->allocate(bytes), bytes};
}

void DeviceMemory::copy_page(int32_t from, int32_t to) {
  device_->copy_bytes(std::array{ByteCopy{pages_[from], pages_[to], pages_.stride}});
}

void DeviceMemory::save_snapshot(int slot, std::span<const int32_t> pages) {
  convert(slot, /*to_int8=*/true);
  carry(slot, pages, /*to_pages=*/true);
}

void DeviceMemory::restore_snapshot(std::span<const int32_t> pages, int slot) {
  carry(slot, pages, /*to_pages=*/false);
  convert(slot, /*to_int8=*/false);
}

void DeviceMemory::convert(int slot, bool to_int8) {
  std::byte* small = int8_slot_.data();
  for (const SlotPool* pool : int8_pools_) {
    std::byte* whole = pool->slots[slot];
    if (pool->recurrence) {
      device_->int8_slot({*pool->recurrence, whole, small, to_int8});
    } else {
      device_->copy_bytes(
          std::array{ByteCopy{to_int8 ? whole : small, to_int8 ? small : whole, pool->unit_bytes}});
    }
    small += pool->int8_bytes();
  }
}

void DeviceMemory::carry(int slot, std::span<const int32_t> pages, bool to_pages) {
  std::span<std::byte> rest = int8_pools_.empty() ? std::span(slots_[slot], slots_.stride) : int8_slot_;
  copies_.clear();
  for (const int32_t page : pages) {
    const size_t bytes = std::min(rest.size(), pages_.stride);
    copies_.push_back({to_pages ? rest.data() : pages_[page], to_pages ? pages_[page] : rest.data(), bytes});
    rest = rest.subspan(bytes);
  }
  device_->copy_bytes(copies_);
}

}  // namespace krait
