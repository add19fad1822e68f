apiVersion: v2
name: model
version: 1.0.0
