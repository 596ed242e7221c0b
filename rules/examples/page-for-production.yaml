# No repairs by rule. Production pages, and has backups for `guardian repair`; the rest goes to chat.
apiVersion: guardian/v1
backup:
  - {namespaceSelector: env=prod}
receivers:
  - {name: on-call, alertmanager: {url: "http://alertmanager.monitoring:9093"}}
  - {name: chat, apprise: {urlFile: /etc/guardian/secrets/chat}}
rules:
  - name: failed-jobs-can-wait
    check: WorkloadFailing
    match: {kind: Job}
    notify: [chat]
  - name: production
    match: {namespaceSelector: env=prod}
    notify: [on-call, chat]
  - name: the-rest
    notify: [chat]
