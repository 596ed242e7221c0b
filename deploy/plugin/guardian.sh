#!/bin/sh
# Helm takes its own flags out of the arguments and passes them on as variables, which this turns into the guardian's.
set -eu

refuse() {
    echo "helm guardian: $1" >&2
    exit 2
}

command -v guardian >/dev/null ||
    refuse "'guardian' is not on PATH; install it with 'pip install .' in a clone of helm-guardian"

# Helm reads -nNAME, but leaves it in the arguments, even before the command.
while case ${1-} in -n?*) true ;; *) false ;; esac; do shift; done

case ${1-} in
    "" | -h | --help | --version | rules) exec guardian "$@" ;;
esac
for argument; do
    case $argument in
        -h | --help)
            case "$1 ${2-}" in "backup "[a-z]*) exec guardian backup "$2" --help ;; esac
            exec guardian "$1" --help
            ;;
        --context | --context=*) refuse "use --kube-context, or Helm takes the namespace from another context" ;;
    esac
done

unfollowed() {
    [ -z "$1" ] || refuse "Helm was given $2, which the guardian does not follow; $3"
}
advice="put it in a kubeconfig, and pass --kubeconfig"
unfollowed "${HELM_KUBEAPISERVER-}" "--kube-apiserver (HELM_KUBEAPISERVER)" "$advice"
unfollowed "${HELM_KUBETOKEN-}" "--kube-token (HELM_KUBETOKEN)" "$advice"
unfollowed "${HELM_KUBEASUSER-}" "--kube-as-user (HELM_KUBEASUSER)" "$advice"
unfollowed "${HELM_KUBEASGROUPS-}" "--kube-as-group (HELM_KUBEASGROUPS)" "log in as a member of that group"
[ "${HELM_DRIVER-}" != sql ] || unfollowed sql "HELM_DRIVER=sql" "it reads only Secrets and ConfigMaps"

# Left in the shell, these would lead somewhere else than where Helm looks.
unset GUARDIAN_ALL_NAMESPACES GUARDIAN_KUBECONFIG GUARDIAN_KUBE_CONTEXT
export GUARDIAN_NAMESPACE="${HELM_NAMESPACE-}" GUARDIAN_CONTEXT="${HELM_KUBECONTEXT-}"
export GUARDIAN_HELM="${GUARDIAN_HELM:-${HELM_BIN-}}"

# Hints must name a file that came from --kubeconfig. A list came from the shell, and no flag would take it.
case ${KUBECONFIG-} in
    "" | *:*) ;;
    *) export GUARDIAN_KUBECONFIG="$KUBECONFIG" ;;
esac

exec guardian "$@"
