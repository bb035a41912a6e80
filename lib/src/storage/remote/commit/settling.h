#pragma once

#include <memory>

#include "storage/journal_record.h"
#include "storage/remote/commit/lease.h"
#include "storage/remote/commit/objects.h"

// Bringing a folder to a state without a journal or a claim, whoever left them.

namespace ckpt {

enum class IfHeld { wait, give_up };

/// Takes the folder's lease, and settles what earlier holders left there or in the folder above.
/// Null if it gave up.
std::unique_ptr<Lease> take_settled(const Home& home, IfHeld if_held, const Runtime& runtime);

/// Settles a journal or claim that covers this entry, so that it can be written without the lease.
void settle_entry(const Home& home, const std::string& entry, const Runtime& runtime);

/// Puts the staged files of a committed journal in place, and removes it. It can start again from
/// any point at which it was killed.
void apply_journal(const Home& home, const JournalRecord& journal, Lease& lease,
                   const Runtime& runtime);

/// Removes those files of the claim's entries that its writer wrote.
void remove_claimed(const Home& home, const JournalRecord& claim, Lease* lease);

/// Removes a staging folder, and aborts its open uploads.
void discard_staging(const Home& home, const std::string& staging);

/// As `Folder::clear_up`. It waits for nobody.
void clear_up_home(const Home& home, const Runtime& runtime);

}  // namespace ckpt
