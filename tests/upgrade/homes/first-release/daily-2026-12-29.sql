PRAGMA application_id = 0;
PRAGMA user_version = 0;
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE alias (
	name VARCHAR NOT NULL, 
	model VARCHAR NOT NULL, 
	PRIMARY KEY (name), 
	FOREIGN KEY(model) REFERENCES model (name) ON DELETE CASCADE
);
INSERT INTO "alias" VALUES('gpt-4o','chat');
INSERT INTO "alias" VALUES('small','pulled');
CREATE TABLE config (
	name VARCHAR NOT NULL, 
	value JSON NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "config" VALUES('oidc_issuer','"@ISSUER@"');
INSERT INTO "config" VALUES('oidc_client_id','"rockling"');
INSERT INTO "config" VALUES('oidc_client_secret','"s3cret +/:%"');
INSERT INTO "config" VALUES('oidc_group','"admins"');
INSERT INTO "config" VALUES('require_keys','true');
INSERT INTO "config" VALUES('allowed_hosts','["llm.example.org"]');
INSERT INTO "config" VALUES('cache_disk_mb',500);
CREATE TABLE download (
	id VARCHAR NOT NULL, 
	added FLOAT NOT NULL, 
	state VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	"order" JSON NOT NULL, 
	offer JSON, 
	failure JSON, 
	PRIMARY KEY (id)
);
INSERT INTO "download" VALUES('f573b12b',1.79854148805737161639e+09,'done','chat','{"key": "import:54ef1d2959a9c2e0", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "tiny.gguf", "url": "", "size": 447008, "sha256": null, "git_sha1": null}], "reason": "Copying 447 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('9ad27b5d',1.79854148900370645522e+09,'done','split','{"key": "import:6e12080d2cb420ee", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "split-00001-of-00003.gguf", "url": "", "size": 183328, "sha256": null, "git_sha1": null}, {"name": "split-00002-of-00003.gguf", "url": "", "size": 132128, "sha256": null, "git_sha1": null}, {"name": "split-00003-of-00003.gguf", "url": "", "size": 131872, "sha256": null, "git_sha1": null}], "reason": "Copying 447 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('a28a1783',1.7985414898243148327e+09,'done','vision','{"key": "import:d0b3e4811d50087d", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "tiny-vision.gguf", "url": "", "size": 447008, "sha256": null, "git_sha1": null}, {"name": "mmproj-tiny-vision.gguf", "url": "", "size": 58816, "sha256": null, "git_sha1": null}], "reason": "Copying 506 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('d1bd43ad',1.79854149087612771992e+09,'done','embedder','{"key": "import:d495d1f6ec249f95", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "embedder.gguf", "url": "", "size": 298272, "sha256": null, "git_sha1": null}], "reason": "Copying 298 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('4e1c8871',1.79854149170032238955e+09,'done','npu','{"key": "import:0550ba9bf07f6bb4", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "npu.rkllm", "url": "", "size": 1100028, "sha256": null, "git_sha1": null}, {"name": "tokenizer.json", "url": "", "size": 4356, "sha256": null, "git_sha1": null}, {"name": "tokenizer_config.json", "url": "", "size": 218, "sha256": null, "git_sha1": null}, {"name": "generation_config.json", "url": "", "size": 23, "sha256": null, "git_sha1": null}, {"name": "config.json", "url": "", "size": 118, "sha256": null, "git_sha1": null}], "reason": "Copying 1 MB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('d97f8ff1',1.79854149304784893988e+09,'done','fallen-back','{"key": "import:54ef1d2959a9c2e0", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "tiny.gguf", "url": "", "size": 447008, "sha256": null, "git_sha1": null}], "reason": "Copying 447 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('1465da03',1.79854149403426837915e+09,'done','fallen-back','{"key": "import:178896a26453fbde", "source": null, "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "other-chip.rkllm", "url": "", "size": 1100028, "sha256": null, "git_sha1": null}, {"name": "tokenizer.json", "url": "", "size": 4356, "sha256": null, "git_sha1": null}, {"name": "tokenizer_config.json", "url": "", "size": 218, "sha256": null, "git_sha1": null}, {"name": "generation_config.json", "url": "", "size": 23, "sha256": null, "git_sha1": null}, {"name": "config.json", "url": "", "size": 118, "sha256": null, "git_sha1": null}], "reason": "Copying 1 MB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('2216d9df',1.79854149746896886828e+09,'done','chat','{"key": "import:e999ee88d444c176", "source": null, "quant": null, "engine": null, "precision": null, "adapter": "pirate", "scale": 0.5, "restored": null}','{"files": [{"name": "lora.gguf", "url": "", "size": 14304, "sha256": null, "git_sha1": null}], "reason": "Copying 14 kB.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('5e4fd3d4',1.79854150510848402981e+09,'done','pulled','{"key": "hf.co/acme/tiny-gguf", "source": "hf.co/acme/tiny-gguf", "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "tiny-q4_0.gguf", "url": "http://@HUB@/acme/tiny-gguf/resolve/c0ffee0000000000000000000000000000000000/tiny-q4_0.gguf", "size": 447008, "sha256": "ccb1cbc32c9429af24149da146d8c5b7cb7632e725306cbd07b3eb73c9b83536", "git_sha1": null}], "reason": "Chose tiny-q4_0.gguf (447 kB) because it is the only GGUF model there.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('21154a02',1.79854150817887187005e+09,'done','herb','{"key": "@HUB@/acme/herb:1b", "source": "@HUB@/acme/herb:1b", "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "model.gguf", "url": "http://@HUB@/v2/acme/herb/blobs/sha256:ccb1cbc32c9429af24149da146d8c5b7cb7632e725306cbd07b3eb73c9b83536", "size": 447008, "sha256": "ccb1cbc32c9429af24149da146d8c5b7cb7632e725306cbd07b3eb73c9b83536", "git_sha1": null}], "reason": "Chose the GGUF file of acme/herb:1b (447 kB), its only build.", "quant": null, "load_advice": "Some files load only in Ollama. Pull a GGUF build of herb from Hugging Face instead."}','null');
INSERT INTO "download" VALUES('589f947d',1.79854150980927681921e+09,'failed','failed','{"key": "http://@HUB@/files/absent.gguf", "source": "http://@HUB@/files/absent.gguf", "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','null','{"code": "model_not_found", "message": "@HUB@ does not have absent.gguf. Check the spelling.", "param": null}');
INSERT INTO "download" VALUES('18b8f350',1.79854151044981813429e+09,'cancelled','cancelled','{"key": "http://@HUB@/files/cancelled.gguf", "source": "http://@HUB@/files/cancelled.gguf", "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "cancelled.gguf", "url": "http://@HUB@/files/cancelled.gguf", "size": 447008, "sha256": null, "git_sha1": null}], "reason": "Chose cancelled.gguf (447 kB), as asked.", "quant": null, "load_advice": null}','null');
INSERT INTO "download" VALUES('23b5adbf',1.7985415111481075287e+09,'paused','paused','{"key": "http://@HUB@/files/paused.gguf", "source": "http://@HUB@/files/paused.gguf", "quant": null, "engine": null, "precision": null, "adapter": null, "scale": 1.0, "restored": null}','{"files": [{"name": "paused.gguf", "url": "http://@HUB@/files/paused.gguf", "size": 447008, "sha256": null, "git_sha1": null}], "reason": "Chose paused.gguf (447 kB), as asked.", "quant": null, "load_advice": null}','null');
CREATE TABLE file (
	path VARCHAR NOT NULL, 
	model VARCHAR NOT NULL, 
	companions JSON NOT NULL, 
	size BIGINT NOT NULL, 
	stamp VARCHAR NOT NULL, 
	missing BOOLEAN NOT NULL, 
	findings JSON NOT NULL, 
	source VARCHAR, 
	load_advice VARCHAR, 
	adapter VARCHAR, 
	scale FLOAT NOT NULL, 
	PRIMARY KEY (path), 
	FOREIGN KEY(model) REFERENCES model (name) ON DELETE CASCADE
);
INSERT INTO "file" VALUES('chat/tiny.gguf','chat','[]',447008,'447008-1798541488097247160',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','import:54ef1d2959a9c2e0',NULL,NULL,1.0);
INSERT INTO "file" VALUES('split/split-00001-of-00003.gguf','split','[]',447328,'447328-1798541489020630549',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 512, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','import:6e12080d2cb420ee',NULL,NULL,1.0);
INSERT INTO "file" VALUES('vision/tiny-vision.gguf','vision','["vision/mmproj-tiny-vision.gguf"]',447008,'447008-1798541489850256167',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 512, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "vision_bytes": 58816, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','import:d0b3e4811d50087d',NULL,NULL,1.0);
INSERT INTO "file" VALUES('embedder/embedder.gguf','embedder','[]',298272,'298272-1798541490938295315',0,'{"format": "gguf", "kind": "embedding", "architecture": "bert", "quant": "f32", "parameters": 73536, "context_limit": 128, "dimensions": 64, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 113, "bos": "[CLS]", "control_tokens": ["[CLS]", "[PAD]", "[SEP]", "[UNK]"], "longest_token": 8}','import:d495d1f6ec249f95',NULL,NULL,1.0);
INSERT INTO "file" VALUES('npu/npu.rkllm','npu','["npu/config.json", "npu/generation_config.json", "npu/tokenizer.json", "npu/tokenizer_config.json"]',1100028,'1100028-1798541491796190045',0,'{"format": "rkllm", "kind": "chat", "architecture": "qwen3", "dimensions": 64, "toolkit": "1.2.1", "kv_per_token": 128, "vocabulary": 264, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>", "<|image_pad|>", "<|vision_end|>", "<|vision_start|>"], "longest_token": 16}','import:0550ba9bf07f6bb4',NULL,NULL,1.0);
INSERT INTO "file" VALUES('fallen-back/tiny.gguf','fallen-back','[]',447008,'447008-1798541493084757927',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','import:54ef1d2959a9c2e0',NULL,NULL,1.0);
INSERT INTO "file" VALUES('fallen-back-2/other-chip.rkllm','fallen-back','["fallen-back-2/config.json", "fallen-back-2/generation_config.json", "fallen-back-2/tokenizer.json", "fallen-back-2/tokenizer_config.json"]',1100028,'1100028-1798541494084189938',0,'{"format": "rkllm", "kind": "chat", "architecture": "qwen3", "dimensions": 64, "toolkit": "1.2.1", "kv_per_token": 128, "vocabulary": 264, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>", "<|image_pad|>", "<|vision_end|>", "<|vision_start|>"], "longest_token": 16}','import:178896a26453fbde',NULL,NULL,1.0);
INSERT INTO "file" VALUES('chat-2/lora.gguf','chat','[]',14304,'14304-1798541497497302375',0,'{"format": "gguf", "kind": "adapter", "architecture": "llama", "parameters": 3328, "longest_token": 1}','import:e999ee88d444c176',NULL,'pirate',0.5);
INSERT INTO "file" VALUES('twin/tiny.gguf','twin','[]',447008,'447008-1798541488097247160',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}',NULL,NULL,NULL,1.0);
INSERT INTO "file" VALUES('twin-2/lora.gguf','twin','[]',14304,'14304-1798541497497302375',0,'{"format": "gguf", "kind": "adapter", "architecture": "llama", "parameters": 3328, "longest_token": 1}',NULL,NULL,'pirate',0.5);
INSERT INTO "file" VALUES('broken.gguf','broken','[]',22,'22-1798541501000739247',0,'{"format": "html", "problem": "broken.gguf is an HTML page, not a model. Use the file''s download link, with `rockling pull`."}',NULL,NULL,NULL,1.0);
INSERT INTO "file" VALUES('dropped.gguf','dropped','[]',447008,'447008-1798541500998173248',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}',NULL,NULL,NULL,1.0);
INSERT INTO "file" VALUES('gone.gguf','gone','[]',447008,'447008-1798541500999799865',1,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}',NULL,NULL,NULL,1.0);
INSERT INTO "file" VALUES('pulled/tiny-q4_0.gguf','pulled','[]',447008,'447008-1798541505969525903',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','hf.co/acme/tiny-gguf',NULL,NULL,1.0);
INSERT INTO "file" VALUES('herb/model.gguf','herb','[]',447008,'447008-1798541508456786089',0,'{"format": "gguf", "kind": "chat", "architecture": "llama", "quant": "f32", "parameters": 110144, "context_limit": 4096, "dimensions": 64, "kv_per_token": 128, "activations_per_token": 768, "heads": 2, "layers": 2, "vocabulary": 282, "template": "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}", "bos": "<|endoftext|>", "eos": "<|im_end|>", "control_tokens": ["<|endoftext|>", "<|im_end|>", "<|im_start|>"], "longest_token": 13}','@HUB@/acme/herb:1b','Some files load only in Ollama. Pull a GGUF build of herb from Hugging Face instead.',NULL,1.0);
CREATE TABLE "key" (
	digest VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	hint VARCHAR NOT NULL, 
	priority VARCHAR NOT NULL, 
	owner BOOLEAN NOT NULL, 
	added FLOAT NOT NULL, 
	revoked BOOLEAN NOT NULL, 
	last_used FLOAT, 
	requests BIGINT NOT NULL, 
	prompt_tokens BIGINT NOT NULL, 
	completion_tokens BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
INSERT INTO "key" VALUES('3364aaf0fcc861b3a72928ae629f69d879fcfd90ee8a80cbe8e07ec791c78fa4','Küche','rk-fc09','high',0,1.79854151205538487431e+09,0,1.79854152221946024894e+09,4,2780,66);
INSERT INTO "key" VALUES('fccc5ec53db3a9a5df8516a84a9ec83b9a2ec72a2eff6c8e05ad2740dca5cc4d','scripts','rk-39db','normal',1,1.79854151209359502784e+09,0,NULL,0,0,0);
INSERT INTO "key" VALUES('a7dbb36c52349ba73d0abc1d8453dc548dd1318fa85fbae25ca84be9bd6163b2','leaked','rk-f3c4','normal',0,1.79854151211634397502e+09,1,NULL,0,0,0);
CREATE TABLE login (
	id VARCHAR NOT NULL, 
	user VARCHAR NOT NULL, 
	oidc_terms VARCHAR, 
	address VARCHAR NOT NULL, 
	browser VARCHAR NOT NULL, 
	added FLOAT NOT NULL, 
	expires FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "login" VALUES('8d09644883161984be9b98d961b5ea5ca33036319ef21a49fdb3f47020d16ee9','owner',NULL,'127.0.0.1','python-httpx/0.29.0',1.79854151279533982276e+09,1.8011335127953398227e+09);
INSERT INTO "login" VALUES('975d273a8130867ee50387ec5064b669d9d6eec66ce8d3a036b0059caff8e15e','ada','(''@ISSUER@'', ''rockling'', ''admins'', ())','127.0.0.1','python-httpx/0.29.0',1.79854151381984543795e+09,1.80113351381984543794e+09);
CREATE TABLE model (
	name VARCHAR NOT NULL, 
	added FLOAT NOT NULL, 
	settings JSON NOT NULL, 
	working_engine VARCHAR, 
	fallback JSON, 
	active BOOLEAN NOT NULL, 
	remote JSON, 
	PRIMARY KEY (name)
);
INSERT INTO "model" VALUES('chat',1.79854148893894600865e+09,'{"context": 2048, "temperature": 0.3, "stop": ["END"], "system": "Be brief."}',NULL,'null',1,'null');
INSERT INTO "model" VALUES('split',1.79854148973751878743e+09,'{"kv_type": "q8_0", "top_k": 5}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('vision',1.79854149075610709193e+09,'{"priority": "low", "keep_alive": "1h"}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('embedder',1.79854149155034923556e+09,'{"pinned": true}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('npu',1.79854149295735192297e+09,'{"rkllm_version": "1.3.0"}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('fallen-back',1.79854149393668913837e+09,'{}','llamacpp','{"reason": "It falls back to llamacpp. [rkllm] The file was built for another Rockchip chip. Pull a build for the one that `rockling status` names.", "circumstances": "fb82ec50ad728dd4"}',0,'null');
INSERT INTO "model" VALUES('twin',1.79854150092803239825e+09,'{"context": 2048, "temperature": 0.3, "stop": ["END"], "system": "Be brief."}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('broken',1.79854150388932418824e+09,'{}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('dropped',1.79854150392949080471e+09,'{}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('gone',1.79854150394376850123e+09,'{"top_k": 7}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('pulled',1.7985415068059740066e+09,'{"top_p": 0.5}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('herb',1.79854150953311252595e+09,'{}',NULL,'null',0,'null');
INSERT INTO "model" VALUES('desktop',1.79854151191886830326e+09,'{"failover": ["chat"]}',NULL,'null',0,'{"url": "@SERVER@/v1", "model": "big", "key": "the-desktops-key", "kind": "chat", "context": null, "dimensions": null, "sees_images": true}');
CREATE TABLE password (
	id INTEGER NOT NULL, 
	argon2 VARCHAR NOT NULL, 
	link VARCHAR NOT NULL, 
	link_expires FLOAT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "password" VALUES(1,'$argon2id$v=19$m=65536,t=3,p=4$5qqmjHjSj1I8Dp3ND/EC6w$FnfmpOQyEEHxh3sbhdxMM17snmXlZ2sUSEdS+XKg7jU','c1091483de379d6cde64c8c267f322e5ca6c4d8a36b43375a4749db2b69dfb71',1.79862791384075832367e+09);
CREATE INDEX ix_file_model ON file (model);
CREATE INDEX ix_alias_model ON alias (model);
COMMIT;
