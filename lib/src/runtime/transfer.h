#pragma once

#include "ckpt/remote.h"
#include "runtime/job.h"

namespace ckpt {

Transfer transfer_of(const Job& job);
/// To this thread's job, if it has one.
void add_transfer(const Transfer& more);
Transfer operator+(const Transfer& a, const Transfer& b);
Transfer operator-(const Transfer& later, const Transfer& earlier);

}  // namespace ckpt
