"""Draws valid graphs from operator entries, choice by named choice."""
