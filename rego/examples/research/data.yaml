research:
  sites: [arxiv.org, "*.wikipedia.org", www.rfc-editor.org]
