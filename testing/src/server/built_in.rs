//! The kinds that Kubernetes 1.34 serves by default.
//!
//! The two JSON files beside this have what a real server says of them in its discovery and OpenAPI documents. A cluster
//! test makes and checks them. What no document says is in [`Rules`].

use super::{
    kind::{Kind, Rules},
    schema::Schema,
};
use serde::Deserialize;
use std::sync::{Arc, LazyLock};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Served {
    api_version: String,
    kind: String,
    plural: String,
    is_namespaced: bool,
    has_status: bool,
    schema: String,
}

pub(super) static KINDS: LazyLock<Vec<Arc<Kind>>> = LazyLock::new(|| {
    let kind = |served: &Served| Kind {
        is_namespaced: served.is_namespaced,
        has_status: served.has_status,
        schema: Schema::of_built_in(&served.schema),
        rules: rules(&served.kind),
        ..Kind::new(&served.api_version, &served.kind, &served.plural)
    };
    let served: Vec<Served> =
        serde_json::from_str(include_str!("built_in_kinds.json")).expect("a test has made the file");
    served.iter().map(kind).map(Arc::new).collect()
});

fn rules(kind: &str) -> Rules {
    let is_among = |kinds: &str| kinds.split_whitespace().any(|it| it == kind);
    Rules {
        is_custom: false,
        converts: false,
        has_generation: is_among(
            "CronJob CustomResourceDefinition DaemonSet Deployment DeviceClass EndpointSlice FlowSchema Ingress
            IngressClass Job MutatingWebhookConfiguration NetworkPolicy Pod PodDisruptionBudget PodTemplate PriorityClass
            PriorityLevelConfiguration ReplicaSet ReplicationController ResourceSlice StatefulSet
            ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
        ),
        replace_needs_version: is_among(
            "APIService CSIDriver CSINode CustomResourceDefinition Lease MutatingWebhookConfiguration
            PodDisruptionBudget RuntimeClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
            ValidatingWebhookConfiguration VolumeAttachment",
        ),
        replace_creates: is_among(
            "ClusterRole ClusterRoleBinding Endpoints Event Lease LimitRange Role RoleBinding RuntimeClass Service",
        ),
        delete_returns_object: is_among(
            "CSIDriver CSINode PersistentVolume PersistentVolumeClaim Pod PodTemplate ResourceClaim
            ResourceClaimTemplate ResourceQuota Service ServiceAccount StorageClass VolumeAttachment",
        ),
        orphans_by_default: is_among("Job ReplicationController"),
        has_free_names: is_among("CertificateSigningRequest ClusterRole ClusterRoleBinding Event IPAddress PodDisruptionBudget
            Role RoleBinding"),
        selectable_fields: selectable_fields(kind).split_whitespace().map(Into::into).collect(),
    }
}

/// Those whose value in a selector is the text at that path.
fn selectable_fields(kind: &str) -> &'static str {
    match kind {
        "Pod" => {
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName status.nominatedNodeName
            status.phase status.podIP"
        }
        "Secret" => "type",
        "Service" => "spec.clusterIP spec.type",
        "Namespace" => "status.phase",
        "CertificateSigningRequest" => "spec.signerName",
        _ => "",
    }
}
