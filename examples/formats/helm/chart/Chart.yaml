apiVersion: v2
name: guestbook
version: 1.0.0
