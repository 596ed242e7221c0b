apiVersion: v2
name: gateway
description: A small gateway to break. Its image does not exist, and nothing in the sandbox pulls it.
version: 1.1.0
