#include "daemon/cli/policies.h"

#include "daemon/cli/output.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::cli {

using Stub = ControlClient::Stub;

Result<> show_policies(const QueryOptions& options) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const api::ListPoliciesResponse listed = QR_TRY(client.call(&Stub::ListPolicies));
  if (options.json) return print_json(listed);
  std::vector<Row> rows{{"NAME", "JOB", "UID", "SET BY", "POLICY"}};
  for (const api::NamedPolicy& one : listed.policies()) {
    rows.push_back({printable(one.name()), or_dash(one.job()), std::to_string(one.uid()),
                    std::to_string(one.author_uid()), one.policy().ShortDebugString()});
  }
  print_table(rows);
  return Ok{};
}

Result<> remove_policy(const QueryOptions& options, const PolicyName& name) {
  QR_TRY(require_utf8("the name", name.group));
  QR_TRY(require_utf8("the job", name.job));
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  api::RemovePolicyRequest request;
  request.set_name(name.group);
  request.set_job(name.job);
  if (name.uid) request.set_uid(*name.uid);
  const api::NamedPolicy removed = QR_TRY(client.call(&Stub::RemovePolicy, request));
  if (options.json) return print_json(removed);
  fmt::print("removed the policy of {}\n", in_quotes(removed.name()));
  return Ok{};
}

}  // namespace qr::cli
