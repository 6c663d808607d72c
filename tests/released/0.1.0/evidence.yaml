version: 1
name: feature
upstream: {remote: upstream}
change: {source: change}
checks: {unit: test -e b}
forge: {kind: local, requiredChecks: unit}
criteria: [{text: Tested., checks: [unit]}]
