-- Argo CD's health check for a BundleDeployment.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "waiting for davit to take it up" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or { message = "starting" }

if obj.spec.suspend then
  return { status = "Suspended", message = "spec.suspend is set" }
elseif ready.status == "True" then
  return { status = "Healthy", message = ready.message }
elseif ready.reason == "ApprovalRequired" or (ready.reason == "OutsideWindow" and not conditions.Stalled) then
  return { status = "Suspended", message = ready.message }
elseif conditions.Stalled and conditions.Stalled.status == "True" then
  return { status = "Degraded", message = ready.message }
end
return { status = "Progressing", message = ready.message }
