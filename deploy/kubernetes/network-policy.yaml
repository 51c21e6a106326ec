# Anyone who can reach a Dask port can run code, so apply this before cluster.yaml. It works only where
# the network plug-in enforces policies, as Calico and Cilium do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: retinatex
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: retinatex
  policyTypes: [Ingress]
  ingress:
    # The scheduler and the workers connect to each other on any port.
    - from:
        - podSelector:
            matchLabels:
              dask.org/cluster-name: retinatex
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: retinatex-client
      ports:
        - port: 8786
    # The operator asks the scheduler to retire workers.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
      ports:
        - port: 8786
        - port: 8787
