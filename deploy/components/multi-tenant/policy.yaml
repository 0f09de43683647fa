# Nobody gets more through a BundleDeployment than they have already.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: davit-tenants
  labels:
    app.kubernetes.io/name: davit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [core.rukpak.io]
        apiVersions: ["*"]
        resources: [bundledeployments]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # It removes the finalizers of `kubectl delete --cascade`, and may impersonate nobody.
    - name: not-the-garbage-collector
      expression: request.userInfo.username != 'system:serviceaccount:kube-system:generic-garbage-collector'
  variables:
    # The controller's --system-namespace.
    - name: systemNamespace
      expression: "'davit-system'"
    # Untyped, so that the policy fits a CRD that lacks some of the fields below.
    - name: spec
      expression: "object == null ? dyn({}) : dyn(object.spec)"
    - name: oldSpec
      expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"
    - name: account
      expression: string(variables.spec.?serviceAccountName.orValue(''))
    - name: oldAccount
      expression: string(variables.oldSpec.?serviceAccountName.orValue(''))
    - name: secrets
      expression: >-
        [
          variables.spec.?source.?image.?pullSecret.orValue(''),
          variables.spec.?source.?image.?verify.?publicKeySecret.orValue(''),
          variables.spec.?source.?image.?verify.?keyless.?trustedRootSecret.orValue(''),
          variables.spec.?source.?catalog.?pullSecret.orValue(''),
          variables.spec.?source.?catalog.?verify.?publicKeySecret.orValue(''),
          variables.spec.?source.?catalog.?verify.?keyless.?trustedRootSecret.orValue(''),
          variables.spec.?source.?git.?auth.?secret.?name.orValue(''),
          variables.spec.?source.?http.?auth.?secret.?name.orValue(''),
          variables.spec.?source.?helm.?auth.?secret.?name.orValue('')
        ] + variables.spec.?config.?valuesFrom.orValue([]).map(one, one.?secret.?name.orValue(''))
    - name: configMaps
      expression: >-
        variables.spec.?source.?configMaps.orValue([]).map(one, one.?configMap.?name.orValue('')) +
        variables.spec.?config.?valuesFrom.orValue([]).map(one, one.?configMap.?name.orValue(''))
    - name: sources
      expression: >-
        variables.secrets.filter(name, name != '').map(name, ['secrets', string(name)]) +
        variables.configMaps.filter(name, name != '').map(name, ['configmaps', string(name)])
    - name: refusals
      expression: >-
        variables.sources.map(one,
        'you may not get ' + one[0] + '/' + one[1] + ' in the namespace ' + variables.systemNamespace)
    - name: checks
      expression: >-
        variables.sources.map(one,
        authorizer.group('').resource(one[0]).namespace(variables.systemNamespace).name(one[1]))
    # How many sources need a check of their own: none, for someone who may read them all.
    - name: count
      expression: >-
        ['secrets', 'configmaps'].all(resource, !variables.sources.exists(one, one[0] == resource) ||
        authorizer.group('').resource(resource).namespace(variables.systemNamespace).check('get').allowed())
        ? 0 : size(variables.sources)
  validations:
    # One from before this policy can still have its finalizers and annotations changed.
    - expression: object == null || variables.account != '' || variables.spec == variables.oldSpec
      message: spec.serviceAccountName is required on this cluster
    - expression: >-
        variables.account == '' ||
        authorizer.group('').resource('serviceaccounts').namespace(variables.spec.installNamespace)
        .name(variables.account).check('impersonate').allowed()
      messageExpression: >-
        'you may not impersonate the service account ' + variables.spec.installNamespace + '/' + variables.account
      reason: Forbidden
    # Otherwise one tenant could take over, or delete, another's.
    - expression: >-
        variables.oldAccount == '' ||
        authorizer.group('').resource('serviceaccounts').namespace(variables.oldSpec.installNamespace)
        .name(variables.oldAccount).check('impersonate').allowed()
      messageExpression: >-
        'it belongs to the service account ' + variables.oldSpec.installNamespace + '/' + variables.oldAccount +
        ', which you may not impersonate'
      reason: Forbidden
    - expression: >-
        oldObject == null || variables.oldAccount != '' ||
        authorizer.group('').resource('serviceaccounts').check('impersonate').allowed()
      message: it names no service account, so only someone who may impersonate every one may change it
      reason: Forbidden
    # The API server's cost limits allow two authorization checks in an expression and 28 in a policy, so no loop.
    - expression: variables.count <= 16
      message: to name more than 16 Secrets and ConfigMaps, you must be allowed to get all in davit's namespace
      reason: Forbidden
    - expression: variables.count <= 0 || variables.checks[0].check('get').allowed()
      messageExpression: string(variables.refusals[0])
      reason: Forbidden
    - expression: variables.count <= 1 || variables.checks[1].check('get').allowed()
      messageExpression: string(variables.refusals[1])
      reason: Forbidden
    - expression: variables.count <= 2 || variables.checks[2].check('get').allowed()
      messageExpression: string(variables.refusals[2])
      reason: Forbidden
    - expression: variables.count <= 3 || variables.checks[3].check('get').allowed()
      messageExpression: string(variables.refusals[3])
      reason: Forbidden
    - expression: variables.count <= 4 || variables.checks[4].check('get').allowed()
      messageExpression: string(variables.refusals[4])
      reason: Forbidden
    - expression: variables.count <= 5 || variables.checks[5].check('get').allowed()
      messageExpression: string(variables.refusals[5])
      reason: Forbidden
    - expression: variables.count <= 6 || variables.checks[6].check('get').allowed()
      messageExpression: string(variables.refusals[6])
      reason: Forbidden
    - expression: variables.count <= 7 || variables.checks[7].check('get').allowed()
      messageExpression: string(variables.refusals[7])
      reason: Forbidden
    - expression: variables.count <= 8 || variables.checks[8].check('get').allowed()
      messageExpression: string(variables.refusals[8])
      reason: Forbidden
    - expression: variables.count <= 9 || variables.checks[9].check('get').allowed()
      messageExpression: string(variables.refusals[9])
      reason: Forbidden
    - expression: variables.count <= 10 || variables.checks[10].check('get').allowed()
      messageExpression: string(variables.refusals[10])
      reason: Forbidden
    - expression: variables.count <= 11 || variables.checks[11].check('get').allowed()
      messageExpression: string(variables.refusals[11])
      reason: Forbidden
    - expression: variables.count <= 12 || variables.checks[12].check('get').allowed()
      messageExpression: string(variables.refusals[12])
      reason: Forbidden
    - expression: variables.count <= 13 || variables.checks[13].check('get').allowed()
      messageExpression: string(variables.refusals[13])
      reason: Forbidden
    - expression: variables.count <= 14 || variables.checks[14].check('get').allowed()
      messageExpression: string(variables.refusals[14])
      reason: Forbidden
    - expression: variables.count <= 15 || variables.checks[15].check('get').allowed()
      messageExpression: string(variables.refusals[15])
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: davit-tenants
  labels:
    app.kubernetes.io/name: davit
spec:
  policyName: davit-tenants
  validationActions: [Deny]
