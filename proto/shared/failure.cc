#include "proto/shared/failure.h"

#include <bit>

#include "proto/base/error.h"
#include "proto/base/text_field.h"
#include "proto/shared/connection.h"
#include "proto/shared/experts.h"
#include "proto/wire/names.h"

namespace qr {
namespace {

std::string describe(Header header) {
  return fmt::format("{} values of {}", header.size_bytes() / size_of(header.dtype()),
                     name(header.dtype()));
}

std::string describe(const ExpertSignature& signature) {
  const bool dispatches = signature.step == ExpertStep::kDispatch;
  std::string text = fmt::format("{} ({}", dispatches ? "dispatches" : "combines",
                                 signature.is_fp8 ? "as FP8" : name(signature.codec));
  if (signature.rows != BufferId::kNone)
    text += fmt::format(", from group buffer {}", static_cast<uint32_t>(signature.rows));
  if (signature.refused != 0) text += fmt::format(", after {} refused calls", signature.refused);
  return text + ")";
}

std::string describe_mismatch(const Failure& failure) {
  const int rank = failure.reporter;
  const int peer = std::countr_zero(failure.culprits);
  const auto& [ours, theirs] = std::tie(failure.ours, failure.theirs);
  if (failure.subject == Subject::kCall)
    return describe_difference(rank, read_signature(ours), peer, read_signature(theirs));
  if (failure.subject == Subject::kMessage) {
    if (describe(Header{ours[0]}) == describe(Header{theirs[0]}))
      return fmt::format(
          "ranks {} and {} are in different gathers or scatters: they have named different roots, "
          "or one has had a call refused that the other made",
          rank, peer);
    return fmt::format("rank {} expected {}, and rank {} sent {}", rank, describe(Header{ours[0]}),
                       peer, describe(Header{theirs[0]}));
  }
  if (ours[kSignatureWord] == theirs[kSignatureWord])
    return fmt::format("ranks {} and {} combine by the routes of different dispatches", rank, peer);
  return fmt::format("rank {} {}, and rank {} {}", rank,
                     describe(ExpertSignature::unpack(ours[kSignatureWord])), peer,
                     describe(ExpertSignature::unpack(theirs[kSignatureWord])));
}

std::string describe_loss(const Failure& failure) {
  if (failure.subject == Subject::kMessage)
    return fmt::format("left the group without its side of rank {}'s message", failure.reporter);
  if (failure.subject == Subject::kExperts)
    return "left the group without making this dispatch or combine";
  return failure.call != 0 ? "left the group without making this call"
                           : "died or exited without leaving the group";
}

std::string describe_bad_input(const Failure& failure) {
  const auto [first, second, third, unused] = failure.ours;
  switch (failure.subject) {
    case Subject::kExpertId:
      return fmt::format("rank {}'s token {} has the expert id {}; the valid ids are -1 to {}",
                         failure.reporter, first, static_cast<int64_t>(second), third - 1);
    case Subject::kCapacity:
      return fmt::format("rank {}'s expert {} got {} tokens, and its capacity is {}",
                         failure.reporter, first, second, third);
    case Subject::kRoute:
      return fmt::format("rank {} combines {} tokens, by a route that no dispatch of as many made",
                         failure.reporter, first);
    default:
      return name(failure.status);
  }
}

std::string describe_cause(const Failure& failure) {
  if (failure.text[0] != '\0') return read_text(failure.text);
  switch (failure.status) {
    case Status::kMismatch:
      return describe_mismatch(failure);
    case Status::kTimeout:
      return fmt::format("rank {} waited past its deadline for {}", failure.reporter,
                         failure.culprits != 0 ? describe_ranks(failure.culprits) : "the daemon");
    case Status::kPeerLost:
      return fmt::format("{} {}", describe_ranks(failure.culprits), describe_loss(failure));
    default:
      return describe_bad_input(failure);
  }
}

}  // namespace

Failure make_failure(Status status, RankSet culprits, std::string_view text) {
  Failure failure{};
  failure.status = status;
  failure.culprits = culprits;
  write_text(failure.text, text);
  return failure;
}

Failure make_failure(Status status, RankSet culprits, Subject subject, const Signature& ours,
                     const Signature& theirs) {
  Failure failure = make_failure(status, culprits);
  failure.subject = subject;
  failure.ours = ours;
  failure.theirs = theirs;
  return failure;
}

Failure make_mismatch(uint64_t call, int rank, const Signature& ours, int other_rank,
                      const Signature& theirs) {
  const std::string difference =
      describe_difference(rank, read_signature(ours), other_rank, read_signature(theirs));
  Failure failure = make_failure(Status::kMismatch, RankSet{1} << other_rank, difference);
  failure.call = call;
  return failure;
}

Error to_error(const Failure& failure) {
  if (failure.call == 0) return {failure.status, describe_cause(failure)};
  return error(failure.status, "call {}: {}", failure.call, describe_cause(failure));
}

}  // namespace qr
